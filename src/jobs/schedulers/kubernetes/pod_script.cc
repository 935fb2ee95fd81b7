// The scripts have no $( or $$, so that they read the same in the manifest as in the pod.

#include "jobs/schedulers/kubernetes/pod_script.h"

#include <fmt/format.h>

#include "jobs/spec/rules.h"

namespace rowmill::jobs {

std::string TaskScript() {
  return fmt::format("stopped={} most_free_retries={}\n", kStoppedStatus, kMostFreeRetries) +
         R"(trap 'exit $stopped' TERM
if [ "${ROWMILL_FREE_RETRIES:-0}" -gt $most_free_retries ]; then
  echo "error: this task has been displaced over $most_free_retries times" >&2
  exit 2
fi
command=$1 grace=$2
shift 2
# The variables for each task are made here, since a large job's would not fit in its pods.
addresses() {
  echo "$ROWMILL_ROLES" | while read -r role last start end http ports; do
    [ -n "$role" ] || continue
    hosts=
    for i in `seq 0 "$last"`; do
      hosts=$hosts,$start$i$end:$http
      echo "PAI_HOST_IP_${role}_$i=$start$i$end"
      for port in $ports; do
        echo "PAI_PORT_LIST_${role}_${i}_$port PAI_${role}_${i}_${port%%=*}_PORT=${port#*=}"
      done
    done
    echo "PAI_TASK_ROLE_${role}_HOST_LIST=${hosts#,}"
  done
  all=
  for role in $ROWMILL_INSTANCES; do
    for i in `seq 0 "${role#*:}"`; do all=$all,${role%:*}:$i; done
  done
  echo "PAI_TASK_ROLE_INSTANCES=${all#,}"
}
shell=`command -v bash || echo sh`
set -- env PAI_WORK_DIR="${PAI_WORK_DIR:-$PWD}" `addresses` "$@" "$shell" -c "$command"
# A server cannot listen on its own name until DNS has it.
for _ in `command -v getent >/dev/null && seq 60`; do
  getent ahosts "$PAI_CURRENT_CONTAINER_IP" >/dev/null && break
  sleep 1
done
read -r pid _ </proc/self/stat
[ "$pid" = 1 ] || exec "$@"
# As a container's first process, pass SIGTERM on to all the others and wait for them.
status=
trap 'status=$stopped' TERM
"$@" &
wait $!
status=${status:-$?}
trap : TERM
kill -TERM -1 2>/dev/null
for _ in `seq "$grace"`; do
  kill -0 -1 2>/dev/null || break
  sleep 1
done
exit $status
)";
}

std::string UnpackScript() {
  return R"(set -e
cd "$1"
cat /rowmill/packed/part-* | tar -xzf -
[ -z "$2" ] || ln -s . "./$2"
)";
}

}  // namespace rowmill::jobs
