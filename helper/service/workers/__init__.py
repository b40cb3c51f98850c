"""Where a run's shards compute: in this process, in others on this machine, or on a cluster."""
