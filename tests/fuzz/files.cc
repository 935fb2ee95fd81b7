// The files that users write: clicks, graphs, pretrained vectors and jobs.

#include <algorithm>

#include "../unit/sim/sim_disk.h"
#include "base/text.h"
#include "checkpoint/warm_start/pretrained.h"
#include "data/batch/record_source.h"
#include "data/cells/times.h"
#include "data/dataset/epochs.h"
#include "data/detect/detect.h"
#include "data/formats/tfrecord.h"
#include "graph/load/graph_input.h"
#include "graph/sample/global_sampler.h"
#include "jobs/spec/job_file.h"
#include "targets.h"

namespace rowmill::fuzz {
namespace {

using namespace std::string_literals;

template <class T>
std::string BytesOf(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string Npy(std::string_view type, std::string_view shape, std::string_view values) {
  const std::string header =
      fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': {}, }}\n", type, shape);
  return "\x93NUMPY\1\0"s + BytesOf(static_cast<uint16_t>(header.size())) + header +
         std::string(values);
}

// The fuzzer would never find their checksums.
std::string TfRecords(const Files& examples) {
  std::string file;
  for (const auto& [name, example] : examples) {
    for (const std::string& part : {BytesOf<uint64_t>(example.size()), example})
      file += part + BytesOf(data::MaskedCrc(part));
  }
  return file;
}

std::vector<std::string> ClickSeeds() {
  // A protocol buffer's field of bytes, and so a tf.train.Example.
  const auto field = [](int number, const std::string& bytes) {
    return std::string{static_cast<char>(number << 3 | 2), static_cast<char>(bytes.size())} + bytes;
  };
  const auto example = [&](char label) {
    const auto feature = [&](const std::string& name, int kind, const std::string& values) {
      return field(1, field(1, name) + field(2, field(kind, field(1, values))));
    };
    return field(1, feature("label", 3, {label}) + feature("word", 1, "ab") +
                        feature("x", 2, BytesOf(0.5F)));
  };
  return {
      "label,city,age,seen\n1,\"Paris, \"\"TX\"\"\",30,a|b\n0,Oslo,,c\n1,\"two\nlines\",4.5e1,\n",
      "\xef\xbb\xbfTitle\r\n\r\nclick;price;id;\r\nyes;1.234,5;7;\r\nno;0,25;-8;\r\nno;NA;9;\r\n",
      "\xff\xfe"
      "1\0\t\0\xe9\0\n\0"
      "0\0\t\0"
      "b\0\n\0"s,
      "label::at::zip\n1::2024-01-31 08:30::00501\n0::2024-02-01 09:00::10001\n",
      "label,note\n1,\"a \\\"b\\\"\"\n0,c\n",
      "label tags n\nred a:0.5|b:2 1\nblue c:1 2\ngreen a:3 3\n",
      "-1 qid:7 4:0.5 19:2 # note\n1 qid:7 3:1 4:2\n",
      "1 0:12:1 3:907:0.5\n0 0:13:1 3:907:2\n",
      "1 2.0 'r7|user age:0.3 oslo |item:2 4411\n-1 |user age:1 city:lima\n",
      "click:1 dense:0.2 dense:0.7 1:905 1:17\nclick:0 dense:0.1 dense:0.5 1:3\n",
      "1 1 3 70 8 70 2 0.25 1.5\n1 0 1 9 2 0.5 2.5\n",
      R"({"label": 1, "user": {"age": 30, "n": "\u00e9"}, "seen": [7, 9]}
{"label": 0, "user": null, "seen": [{"a": true}]})",
      // "1,a\n0,b\n", stored without compression by gzip and by zstd.
      "\x1f\x8b\10\0\0\0\0\0\0\3\1\10\0\xf7\xff"
      "1,a\n0,b\n"
      "\x22\xbc\x22\xdb"
      "\10\0\0\0"s,
      "\x28\xb5\x2f\xfd\x20\10\x41\0\0"
      "1,a\n0,b\n"s,
      Bundle({{"a", example(0)}, {"b", example(1)}}),
  };
}

void CheckBatches(data::Source& source, const data::Schema& schema) {
  while (const data::Batch* batch = source.Next()) {
    for (size_t i = 0; i < batch->fields.size(); ++i) {
      const size_t keys = batch->tables[schema.Fields()[i].table].keys.size();
      for (const uint32_t position : batch->fields[i].bags().Positions(batch->examples))
        ROWMILL_CHECK(position < keys);
    }
  }
}

void ReadClicks(std::string_view input) {
  const Files examples = Unbundle(input);
  const std::string contents = examples.empty() ? std::string(input) : TfRecords(examples);
  const std::vector<data::InputFile> files =
      data::FindInputFiles({WriteOut({{"clicks", contents}})});
  const data::ReadOptions reading{.skip_bad_lines = input.size() % 2 == 0};
  ThreadPool pool(1);
  data::Dataset dataset(files, {.reading = {.options = reading}, .lanes = 2}, pool);
  data::DatasetSampler sampler(dataset, {0, dataset.size()}, pool);
  const data::Schema schema = data::Detect(sampler, {}).schema;
  const data::PassOptions pass{.batch = 16,
                               .lanes = 2,
                               .skip_bad_lines = reading.skip_bad_lines,
                               .shuffle_epoch = 0,
                               .portion = data::Portion::kNotHeldOut};
  data::Epochs epochs(dataset, schema, {.pass = pass, .hold_out = {{.share = 0.3}}}, pool);
  CheckBatches(*epochs.Start(pass), schema);

  // And as for scoring.
  data::RecordReader reader(files, {.options = reading, .expected = schema.Names()});
  data::RecordSource source(reader, schema, {.batch = 16, .skip_bad_lines = reading.skip_bad_lines},
                            pool);
  CheckBatches(source, schema);
}

std::vector<std::string> CellSeeds() {
  return {"2024-01-31T08:30:00.25+01:00",
          "2024/1/31 8:30",
          "1706689800123",
          "5.01e+02",
          "00501",
          "1.234.567,50",
          "TRUE",
          "=1+1\t\"a\\n"};
}

void ReadCell(std::string_view input) {
  // The readers let no other text through.
  if (!IsUtf8(input) || input.find('\0') != input.npos) return;
  data::TextArena arena;
  const std::string_view cell = arena.Copy(input);
  if (const std::optional<int64_t> seconds = data::ParseTime(cell))
    data::TextOfTimeKey(data::TimePart::kDay, data::KeyOfTime(data::TimePart::kDay, *seconds));
  for (const char point : {'.', ','}) data::PlainNumber(cell, point);
  const data::CellRules rules{.missing = data::MissingWords::AmongNumbers({}),
                              .booleans = data::CellRules::Booleans::kWordsAndDigits,
                              .respells_numbers = true,
                              .digits = 5,
                              .respells_dates = true,
                              .single_precision = input.size() % 2 == 0};
  rules.IdOf(cell, arena);
  rules.NumberOf(cell);
  ROWMILL_CHECK(data::UnescapeTsv(data::EscapeTsv(cell)) == cell);
}

std::vector<std::string> GraphSeeds() {
  const std::vector<Files> folders = {
      {{"edges", "# note\n1 2 0.5\n2 3 2\n3 1 1\n"},
       {"nodes.csv", "id,label,x,tags,node_weight\n1,a,0.5,\"[1, 2]\",1\n2,b,,\"[3]\",2\n"},
       {"split", "1\ttrain\n2\ttest\n"}},
      {{"edges.csv", "user_id,item_id,type\n1,1,buys\n2,1,sees\n"},
       {"labels.json", R"({"user:1": ["a", "b"], "user:2": "a"})"}},
      {{"edges", "%%MatrixMarket matrix coordinate pattern general\n3 3 2\n1 2\n2 3\n"},
       {"nodes.json", R"({"1": [1, 5], "2": {"a": 0.5}})"},
       {"labels", "1 a b\n2 a\n"}},
      {{"edges.nt", "<a> <likes> <b> .\n_:c <name> \"x \\\" y\"@en .\n"}},
      {{"a.cites", "1\t2\n"}, {"a.content", "1\t0\t1\tx\n2\t1\t0\ty\n"}},
      {{"euler.json",
        R"({"node_id": 1, "node_type": 0, "node_weight": 2, "neighbor": {"0": {"2": 1.5}}, )"
        R"("float_feature": {"0": [1, 0.5]}, "uint64_feature": {"0": [7]}, )"
        R"("binary_feature": {"0": "x"}, "edge": [{"src_id": 1, "dst_id": 2, "edge_type": 0, )"
        R"("weight": 1.5, "float_feature": {"0": [2]}}]})"
        "\n"}},
      {{"euler.json",
        R"({"nodes": [{"id": 1, "type": "a", "weight": 1, "features": [{"name": "x", "type": )"
        R"("dense", "value": [1.5]}, {"name": "s", "type": "sparse", "value": [3]}]}], "edges": )"
        R"([{"src": 1, "dst": 2, "type": 0, "weight": 2, "features": []}]})"}},
      {{"a-G.json",
        R"({"directed": false, "nodes": [{"id": 0, "val": false, "test": false}, {"id": 1, )"
        R"("val": false, "test": true}], "links": [{"source": 0, "target": 1}]})"},
       {"a-id_map.json", R"({"0": 0, "1": 1})"},
       {"a-class_map.json", R"({"0": [0, 1], "1": [1, 1]})"},
       {"a-feats.npy", Npy("<f8", "(2, 1)", BytesOf(0.5) + BytesOf(2.0))}},
      {{"raw/edge.csv", "0,1\n1,2\n"},
       {"raw/num-node-list.csv", "3\n"},
       {"raw/edge-feat.csv", "1\n2\n"},
       {"raw/node-feat.csv", "1,2\n3,4\n5,6\n"},
       {"raw/node-label.csv", "0\n1\n0\n"},
       {"split/time/train.csv", "0\n1\n"}},
      {{"raw/relations/a___r___b/edge.csv", "0,1\n"},
       {"raw/num-node-dict.csv", "a,b\n1,2\n"},
       {"raw/node-feat/b/node-feat.csv", "1\n2\n"}},
  };
  std::vector<std::string> seeds(folders.size());
  std::ranges::transform(folders, seeds.begin(), Bundle);
  return seeds;
}

void ReadGraph(std::string_view input) {
  const auto graph = graph::LoadGraph({.edges = {WriteOut(Unbundle(input))},
                                       .reading = {.skip_bad_lines = input.size() % 2 == 0},
                                       .directed = input.size() % 3 == 0},
                                      {.standardise = input.size() % 5 == 0});
  const graph::GlobalSampler global_sampler(*graph, {});
  const Buffer<table::Key> nodes =
      global_sampler.Nodes(0, std::min<size_t>(global_sampler.size(), 100));
  graph::NodeQuery everything{.types = true, .names = true, .labels = true, .degrees = true};
  while (everything.features.size() < graph->schema().node_features.size())
    everything.features.push_back(static_cast<uint32_t>(everything.features.size()));
  graph::NodeData data;
  graph->LookUp(everything, nodes, data);
  graph::Neighbours neighbours;
  graph->FindNeighbours({}, nodes, {}, neighbours);
}

std::vector<std::string> VectorSeeds() {
  return {Bundle({{"v", "2 2\nitem=a%20b 0.5 1\nitem=7 -1 2e-1\n"}}),
          Bundle({{"v", "item\ta\\tb\t0.5\t1\nuser\t7\t1\t2\n"}}),
          Bundle({{"v", "id,x,y\n\"a, b\",0.5,1\n"}}),
          Bundle({{"v.npy", Npy("<f4", "(1, 2)", BytesOf(0.5F) + BytesOf(2.0F))},
                  {"v.ids.tsv", "item\ta\n"}})};
}

void ReadVectors(std::string_view input) {
  const Files files = Unbundle(input);
  checkpoint::PretrainedVectors vectors{
      .path = WriteOut(files) + (files.contains("v") ? "/v" : "/v.npy"),
      .column = "item",
      .training_ids = [](FunctionRef<bool(const table::KeyList&)> visit) { visit({}); }};
  SimDisk disk;
  SimFiles memory(disk);
  checkpoint::SavePretrained({&vectors, 1}, {{.name = "item", .width = vectors.Width()}},
                             {memory, "model"});
}

std::vector<std::string> JobSeeds() {
  return {
      R"({"jobName": "a", "image": "b", "retryCount": -1, "jobEnvs": {"A": 1}, "taskRoles": [
  {"name": "ps", "command": "c \u00e9", "taskNumber": 2, "cpuNumber": 1, "memoryMB": 200,
   "portList": [{"label": "d", "beginAt": 9000, "portNumber": 2}], "minFailedTaskCount": null}]})",
      R"(protocolVersion: 2
name: a
jobRetryCount: 1
parameters: &p {x: [1, 2]}
secrets: {key: "s"}
prerequisites:
  - {type: dockerimage, name: i, uri: b}
  - {type: data, name: d, uri: [one, two]}
taskRoles:
  b:
    <<: *p
    instances: 2
    dockerImage: i
    data: d
    completion: {minFailedInstances: 1, minSucceededInstances: -1}
    resourcePerInstance: {cpu: 1, memoryMB: 9, gpu: 0, ports: {ps: 1}}
    commands:
      - '<% $parameters.x[1] %> <% $secrets.key %> <% $data.uri[0] %>'
      - |
        two
        lines
deployments:
  - name: e
    taskRoles: {b: {preCommands: [f], postCommands: [g]}}
defaults: {deployment: e}
extras: {gangAllocation: false}
)"};
}

void ReadJob(std::string_view input) {
  jobs::WriteJobFile(jobs::ParseJobFile(std::string(input), "job").job);
}

}  // namespace

const Target kClicks{"clicks", ClickSeeds, ReadClicks};
const Target kCell{"cell", CellSeeds, ReadCell};
const Target kGraph{"graph", GraphSeeds, ReadGraph};
const Target kVectors{"vectors", VectorSeeds, ReadVectors};
const Target kJobFile{"job", JobSeeds, ReadJob};

}  // namespace rowmill::fuzz
