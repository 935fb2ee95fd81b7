#include <nlohmann/json.hpp>

#include <algorithm>

#include "api/graph.h"
#include "base/log.h"
#include "base/os/interrupt.h"
#include "base/os/process.h"
#include "base/text.h"
#include "cli/commands.h"
#include "kernels/isa.h"
#include "net/secret_file.h"
#include "serve/service.h"
#include "train/train_options.h"

namespace rowmill::cli {
namespace {

constexpr const char* kMakeToken = "(umask 077; openssl rand -hex 32 > token)";

std::string ReadToken(const std::string& path) {
  constexpr size_t kShortest = 16;
  constexpr size_t kLongest = 1024;
  std::string token(Trim(net::ReadSecretFile(path, "token")));
  if (token.size() < kShortest || token.size() > kLongest ||
      !std::ranges::all_of(token, [](char c) { return c > ' ' && c <= '~' && c != '%'; })) {
    throw InputError(
        "{}: a token is one word of {} to {} ASCII characters, without '%'. Make one with: {}",
        path, kShortest, kLongest, kMakeToken);
  }
  return token;
}

}  // namespace

void ServeCommand(CommandLine& line) {
  std::string listen;
  std::string token_file;
  std::string tls_certificate;
  std::string tls_key;
  train::MachineOptions machine;
  OptionList flags;
  Append(flags, "Server",
         {{"listen", &listen, "HOST:PORT", "Port 0 takes a free one. Default: 127.0.0.1:8080"},
          {"token-file", &token_file, "FILE",
           "Holds the token that clients must send. Required unless HOST is loopback"},
          {"tls-cert", &tls_certificate, "FILE", "Serve HTTPS with this PEM certificate or chain"},
          {"tls-key", &tls_key, "FILE", "The certificate's private key, as PEM"}});
  api::GraphScoring graph;
  Append(flags, "For a graph model", graph.Files());
  Append(flags, "For a graph model", graph.Columns());
  Append(flags, "Machine", machine.List());
  const checkpoint::ModelDirectory directory(io::SystemFiles(), line.Parse(flags, "DIR"));
  PinIsa(machine.isa);
  net::HttpServer::Options options{
      .address = net::Address::Parse(listen.empty() ? ":8080" : listen, "--listen"),
      .threads = machine.ThreadCount()};
  const std::string token = token_file.empty() ? "" : ReadToken(token_file);
  if (token.empty() && !options.address.is_loopback()) {
    throw InputError(
        "--listen {} lets other machines in, so it needs --token-file. Make one with: {}",
        options.address.ToString(), kMakeToken);
  }
  if (tls_certificate.empty() != tls_key.empty())
    throw InputError("give both --tls-cert and --tls-key, or neither");
  if (!tls_key.empty()) options.tls.emplace(tls_certificate, tls_key);

  serve::GraphLoader load_graph;
  if (!graph.input.edges.empty()) {
    load_graph = [&](const checkpoint::ModelDirectory& model, ThreadPool& pool) {
      return train::GraphLoading::ForPrediction(graph.input, model).Load({}, pool);
    };
  }
  serve::LiveModel model(directory, options.threads, load_graph);
  serve::RequestStats stats;
  {
    const serve::Service service(model, options, token, stats);
    const serve::LiveModel::Checkpoint first = model.checkpoint();
    log::Info("serving step {} at {}://{}\nits digest is {}", first.step,
              options.tls ? "https" : "http", service.server().address().ToString(), first.digest);
    if (const size_t most = service.server().max_connections(); most < options.limits.connections) {
      log::Info("ulimit -n leaves room for {} connections, and not {}", FormatCount(most),
                FormatCount(options.limits.connections));
    }
    while (!InterruptRequested()) {
      Sleep(0.1);
      model.Refresh();
    }
  }
  const serve::LiveModel::Checkpoint last = model.checkpoint();
  line.Print({{"requests", stats.answered()}, {"step", last.step}, {"digest", last.digest}}, "");
}

}  // namespace rowmill::cli
