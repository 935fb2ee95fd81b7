#include "cluster/cluster_options.h"

#include "cluster/rpc/protocol.h"

namespace rowmill::cluster {

OptionList TaskOptions::List() {
  return {
      {"listen", &listen, "HOST[:PORT]",
       "Where a server listens. Default: its address in the job, or else loopback"},
      {"timeout", &timeout, "SECONDS",
       "How long a task may be away before the job fails. Default: 60", 0.1, 86400},
      {"key-file", &key_file, "FILE",
       "The secret that all tasks share. Default: $ROWMILL_KEY, or a new one. Tasks that start "
       "apart keep that in job.key, in the model's folder"},
      {"insecure", &insecure, "",
       "Use no key and no TLS: anyone who can connect may read and write this user's models"},
      {"metrics", &metrics, "[HOST]:PORT",
       "Serve /healthz and /metrics. Tasks that share a command line and a host count up from "
       "PORT"},
  };
}

OptionList ClusterOptions::List(bool for_training, bool for_graph) {
  OptionList list = {
      {"workers", &workers, "N",
       for_training
           ? "Start N local worker processes. Under a scheduler: how many of its tasks are "
             "workers. With MIN:MAX, the job goes on with any number in that range"
           : "Start N local worker processes. Under a scheduler: how many of its tasks are workers",
       1, kMaxWorkers},
      {"servers", &servers, "M", "Likewise for the servers, which hold the tables", 1,
       table::kBuckets},
  };
  if (for_graph) {
    list.push_back({"graph-servers", &graph_servers, "K",
                    "Likewise for servers that share the graph. Of listed servers, they are the "
                    "last K. Default: 0, and each worker holds all of it",
                    0, table::kBuckets});
  }
  if (for_training) {
    Append(list, "",
           {{.name = "mode",
             .target = &mode,
             .placeholder = "MODE",
             .help = "sync (default) gives the one-process model. In async, workers do not wait "
                     "for each other",
             .choices = {"sync", "async"}},
            {"staleness", &staleness, "N",
             "In async, keep each worker within N steps of the slowest. Default: no bound"},
            {"max-restarts", &max_restarts, "N",
             "How many local processes may be restarted after they die or freeze. Default: 5"}});
  }
  Append(list, "",
         {{"ps_hosts", &ps_hosts, "HOST:PORT,...", "The servers, for tasks started by hand"},
          {"worker_hosts", &worker_hosts, "HOST:PORT,...",
           "The workers. Only their number matters, since they do not listen"},
          {.name = "job_name",
           .target = &job_name,
           .placeholder = "ps|worker",
           .help = "This task's role",
           .choices = {"ps", "worker"}},
          {"task_index", &task_index, "I", "This task's place within its role, from 0", 0,
           kMaxWorkers}});
  Append(list, "", task.List());
  return list;
}

}  // namespace rowmill::cluster
