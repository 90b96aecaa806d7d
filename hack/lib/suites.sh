# shellcheck shell=bash
# What each suite of tests needs, and the count of the tests that did not run.

# shellcheck source=hack/lib/node.sh
source "${BASH_SOURCE[0]%/*}/node.sh"
# shellcheck source=hack/lib/browser.sh
source "${BASH_SOURCE[0]%/*}/browser.sh"
# shellcheck source=hack/lib/data.sh
source "${BASH_SOURCE[0]%/*}/data.sh"

# Cargo's targets. The tests in them are marked as ignored, so that only their own scripts run them.
INSTALL_SUITE=(--test install)
NODE_SUITE=(--test real_cgroups --test node)
INSTALL_TOOLS=(helm promtool umoci skopeo docker-registry)

need_e2e_tools() {
  need_kubernetes etcd kube-apiserver kube-controller-manager kube-scheduler kubectl
  want_browser
}

need_install_tools() {
  need_kubernetes etcd kube-apiserver
  need_program "${INSTALL_TOOLS[@]}"
}

need_node_tools() {
  need_node
  need_kubernetes kube-controller-manager kube-scheduler kubectl
  need_program helm umoci prometheus promtool
}

# Prints why the installation tests cannot run here, or nothing if they can.
why_no_install() {
  if ! have "${INSTALL_TOOLS[@]}" && { ! have_debian || [[ $(installer) == download ]]; }; then
    echo "they need ${INSTALL_TOOLS[*]}, or micromamba and a Debian mirror to fetch them"
  fi
}

# ignored_tests TARGET... -- FILTER...: prints the name of each test that is marked as ignored.
ignored_tests() {
  cargo test --locked --workspace --quiet "$@" --ignored --list | sed -n 's/: test$//p'
}

# skip_suite NAME REASON TARGET... -- FILTER...
skip_suite() {
  local count
  count=$(ignored_tests "${@:3}" | wc -l)
  if ((count > 0)); then echo "SKIPPED $((count)) $1: $2" >&2; fi
}

# skip_on_demand_tests FILTER...: names the ignored tests that belong to no suite.
skip_on_demand_tests() {
  local all in_suites
  all=$(ignored_tests --tests -- "$@")
  in_suites=$(ignored_tests "${INSTALL_SUITE[@]}" "${NODE_SUITE[@]}" -- "$@")
  comm -23 <(sort <<<"$all") <(sort <<<"$in_suites") |
    sed -n 's/..*/SKIPPED &: marked as ignored, to be run only on demand/p' >&2
}

# Reads a log, and sums up its lines "SKIPPED TEST: REASON" and "SKIPPED COUNT SUITE: REASON" by reason.
count_skips() {
  sed -n 's/.*SKIPPED //p' | sort -u | awk '
    {
      split_at = index($0, ": ")
      reason = substr($0, split_at + 2)
      count = 1
      if ($1 ~ /^[0-9]+$/) {
        count = $1
        reason = substr($0, length($1) + 2)
      }
      if (!(reason in counts)) reasons[++kinds] = reason
      counts[reason] += count
      total += count
    }
    END {
      printf "\nSkipped tests: %d\n", total
      for (kind = 1; kind <= kinds; kind++) printf "%5d  %s\n", counts[reasons[kind]], reasons[kind]
    }'
}
