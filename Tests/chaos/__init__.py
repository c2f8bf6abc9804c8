"""What `make chaos-fleet` runs: fleets of real daemons and real etcd, under partitions, kills and freezes."""
