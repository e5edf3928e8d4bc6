# Prometheus alert rules for rmr-nbd and rmr-stord. List this file under rule_files,
# and scrape both daemons' --metrics addresses in jobs whose names start with "rmr".
groups:
  - name: rmr
    rules:
      - alert: RMRDaemonDown
        expr: up{job=~"rmr.*"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          description: "Read its log. A gateway that was fenced or lost writes has exited, and is not restarted."

      - alert: RMRPoolUnavailable
        expr: sum without (state) (rmr_pool_state{state=~"waiting|fenced|failed"}) > 0 unless rmr_pool_standby == 1
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "Pool {{ $labels.pool }} answers no I/O"
          description: "rmr-nbd status gives the reason, and names the members that are needed."

      - alert: RMRPoolLastCopy
        expr: rmr_pool_copies == 1 and rmr_pool_members > 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Pool {{ $labels.pool }} has one complete copy left"
          description: "Bring back or replace the other members, and stop nothing until they have synced."

      - alert: RMRPoolDegraded
        expr: rmr_pool_state{state="degraded"} == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }} has lacked a copy or its witness for an hour"
          description: "rmr-nbd status shows which member is away, in maintenance or still syncing."

      - alert: RMRMemberDown
        expr: sum without (state) (rmr_member_state{state=~"reconnecting|failed"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Member {{ $labels.member }} of pool {{ $labels.pool }} is out"
          description: "rmr-nbd status gives the cause, and rmr-nbd doctor checks the way to it."

      - alert: RMRMemberSlow
        expr: avg_over_time(rmr_member_slow[5m]) > 0.5 # it is not named while it resyncs
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Member {{ $labels.member }} of pool {{ $labels.pool }} is far slower than the others"
          description: "rmr-nbd status has the figures, and says whether it is set aside. Check its disk, its host and its link."

      - alert: RMRResyncStalled
        expr: |
          rmr_member_dirty_bytes > 0
          and ignoring (state) rmr_member_state{state="syncing"} == 1
          and changes(rmr_member_dirty_bytes[5m]) == 0
          and ignoring (member) rmr_pool_sync_paused == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Member {{ $labels.member }} of pool {{ $labels.pool }} makes no progress"
          description: "It may be out of space, or unable to reach its peers. rmr-nbd status says which."

      - alert: RMRClientErrors
        expr: sum without (op) (increase(rmr_io_errors_total[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "Clients of pool {{ $labels.pool }} get I/O errors"
          description: "The members may be full, or --wait-timeout has passed. Read the gateway's log."

      - alert: RMRSlowIO
        expr: histogram_quantile(0.99, sum without (op) (rate(rmr_io_duration_seconds_bucket{op=~"read|write"}[5m]))) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "One in a hundred requests to pool {{ $labels.pool }} takes over a second"
          description: "A write is as slow as the slowest member. Compare the paths in rmr-nbd status."

      - alert: RMRStoreProblem
        expr: rmr_store_attached == 0 or rmr_store_problem == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The store of pool {{ $labels.pool }} on {{ $labels.instance }} has a problem"
          description: "rmr-stord status names it."

      - alert: RMRDiskErrors
        expr: increase(rmr_store_errors_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The disk under pool {{ $labels.pool }} on {{ $labels.instance }} returns errors"
          description: "Check the disk and its free space. Replace it with rmr-nbd member replace."

      - alert: RMRBadBlocks
        expr: increase(rmr_member_bad_blocks_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Member {{ $labels.member }} of pool {{ $labels.pool }} has found blocks that fail their checksums"
          description: "Check its disk, and run rmr-nbd scrub --repair to find and mend the rest."

      - alert: RMRFailingDisk
        expr: rmr_member_failing_disk == 1
        labels: {severity: critical}
        annotations:
          summary: "The disk of member {{ $labels.member }} of pool {{ $labels.pool }} keeps returning bad blocks"
          description: "Replace it with rmr-nbd member replace."

      - alert: RMRUnreadableBlocks
        expr: rmr_pool_unreadable_blocks > 0
        labels: {severity: critical}
        annotations:
          summary: "Pool {{ $labels.pool }} has blocks that are bad on every member"
          description: "rmr-nbd status lists their offsets. Restore that data from a backup."

      - alert: RMRSnapshotSpaceLow
        expr: rmr_pool_snapshot_fullness_ratio >= 0.8
        labels: {severity: warning}
        annotations:
          summary: "The snapshot space of pool {{ $labels.pool }} is {{ $value | humanizePercentage }} full"
          description: "Enlarge the space with rmr-nbd set --snapshot-space, or delete a snapshot."

      - alert: RMRSnapshotSpaceStopsWrites
        expr: rmr_pool_snapshot_fullness_ratio >= 0.95 and rmr_pool_snapshot_fail_writes == 1
        labels: {severity: critical}
        annotations:
          summary: "Writes to pool {{ $labels.pool }} are about to fail for want of snapshot space"
          description: "Enlarge the space with rmr-nbd set --snapshot-space, delete a snapshot, or set --snapshot-full drop-oldest."

      - alert: RMRSnapshotDropped
        # The counter would miss a drop before the first scrape, and it starts anew with a damaged index.
        expr: time() - (rmr_pool_snapshot_last_drop_timestamp_seconds > 0) < 6 * 3600
        labels: {severity: critical}
        annotations:
          summary: "Pool {{ $labels.pool }} has dropped a snapshot"
          description: "rmr-nbd status says which, and why. An incremental backup that needed it must start over."

      - alert: RMRRollbackRunning
        expr: rmr_pool_rolling_back == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "All I/O of pool {{ $labels.pool }} has waited for a rollback for 15 minutes"
          description: "That is normal for a large one. rmr-nbd status says if it is stuck."

      - alert: RMRPathDown
        expr: rmr_path_up{direction=""} == 0 # a gateway's; members use theirs only to sync
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Path {{ $labels.path }} from {{ $labels.instance }} is down"
          description: "Check the link, or remove a path that is gone for good with rmr-nbd path remove."

      - alert: RMRPathFlapping
        expr: increase(rmr_path_reconnects_total[15m]) > 5
        labels: {severity: warning}
        annotations:
          summary: "Path {{ $labels.path }} from {{ $labels.instance }} keeps reconnecting"
          description: "Check the link for errors, and both ends' MTU."
