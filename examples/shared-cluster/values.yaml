# The chart's values for a cluster that teams share. docs/shared-cluster.md walks through this folder.
scheduler:
  coscheduling:
    # Within a team, a job of higher priority evicts one of lower priority.
    enablePreemption: true
    # Between teams, one that is below its share evicts jobs of those that have borrowed.
    enableReclaim: true
