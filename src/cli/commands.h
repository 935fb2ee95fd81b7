// Each parses its arguments, does its work and prints its result. Failures are exceptions.
#pragma once

#include "cli/command_line.h"

namespace rowmill::cli {

struct Command {
  std::string_view name;
  std::string_view summary;
  void (*run)(CommandLine&);
};

std::vector<Command> GraphCommands();
std::vector<Command> RecommendCommands();
std::vector<Command> JobCommands();

void TrainCommand(CommandLine& line);
void PredictCommand(CommandLine& line);
void GraphPredictCommand(CommandLine& line);
void EvaluateCommand(CommandLine& line);
void ExplainCommand(CommandLine& line);
void InspectCommand(CommandLine& line);
void ExportCommand(CommandLine& line);
void CompactCommand(CommandLine& line);
void RollbackCommand(CommandLine& line);
void GenerateClicksCommand(CommandLine& line);
void ServeCommand(CommandLine& line);
void ServerCommand(CommandLine& line);
void DoctorCommand(CommandLine& line);

}  // namespace rowmill::cli
