# Each case lists all alerts that fire at a moment, so it also shows which do not.
rule_files: [../../../packaging/alerts.yml]
evaluation_interval: 1m
tests:
  - name: a daemon stops answering
    interval: 1m
    input_series:
      - {series: 'up{job="rmr-nbd"}', values: 1 1 0x5}
      - {series: 'up{job="other"}', values: 0x7}
    promql_expr_test:
      - expr: count by (alertname, pool, member, path) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples: []
      - expr: count by (alertname, pool, member, path) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="RMRDaemonDown"}', value: 1}

  - name: a pool waits, and is then fenced
    interval: 1m
    input_series:
      - {series: 'rmr_pool_state{pool="a",state="waiting"}', values: 0 1 0x3}
      - {series: 'rmr_pool_state{pool="a",state="fenced"}', values: 0 0 1x3}
      - {series: 'rmr_pool_standby{pool="a"}', values: 0x5}
      - {series: 'rmr_pool_state{pool="b",state="healthy"}', values: 1x5}
      - {series: 'rmr_pool_state{pool="standby",state="waiting"}', values: 1x5}
      - {series: 'rmr_pool_standby{pool="standby"}', values: 1x5}
    promql_expr_test:
      - expr: count by (alertname, pool, member, path) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - expr: count by (alertname, pool, member, path) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="RMRPoolUnavailable",pool="a"}', value: 1}

  - name: one copy is left, or is all that there ever was
    interval: 1m
    input_series:
      - {series: 'rmr_pool_copies{pool="a"}', values: 1x9}
      - {series: 'rmr_pool_members{pool="a"}', values: 3x9}
      - {series: 'rmr_pool_copies{pool="single"}', values: 1x9}
      - {series: 'rmr_pool_members{pool="single"}', values: 1x9}
    promql_expr_test:
      - expr: count by (alertname, pool, member, path) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: count by (alertname, pool, member, path) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="RMRPoolLastCopy",pool="a"}', value: 1}

  - name: one member is out, and one in maintenance
    interval: 1m
    input_series:
      - {series: 'rmr_pool_state{pool="a",state="degraded"}', values: 1x70}
      - {series: 'rmr_member_state{pool="a",member="1",state="reconnecting"}', values: 1 0 1 0x67}
      - {series: 'rmr_member_state{pool="a",member="1",state="failed"}', values: 0 1 0 1x67}
      - {series: 'rmr_member_state{pool="a",member="2",state="maintenance"}', values: 1x70}
    promql_expr_test:
      - expr: count by (alertname, pool, member, path) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: count by (alertname, pool, member, path) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="RMRMemberDown",pool="a",member="1"}', value: 1}
      - expr: count by (alertname, pool, member, path) (ALERTS{alertstate="firing"})
        eval_time: 61m
        exp_samples:
          - {labels: '{alertname="RMRMemberDown",pool="a",member="1"}', value: 1}
          - {labels: '{alertname="RMRPoolDegraded",pool="a"}', value: 1}

  - name: resyncs that are stuck, moving and paused
    interval: 1m
    input_series:
      - {series: 'rmr_member_state{pool="a",member="1",state="syncing"}', values: 1x20}
      - {series: 'rmr_member_state{pool="a",member="2",state="syncing"}', values: 1x20}
      - {series: 'rmr_member_state{pool="a",member="3",state="syncing"}', values: 0x20}
      - {series: 'rmr_member_state{pool="paused",member="1",state="syncing"}', values: 1x20}
      - {series: 'rmr_member_dirty_bytes{pool="a",member="1"}', values: 900x20}
      - {series: 'rmr_member_dirty_bytes{pool="a",member="2"}', values: 900-10x20}
      - {series: 'rmr_member_dirty_bytes{pool="a",member="3"}', values: 900x20}
      - {series: 'rmr_member_dirty_bytes{pool="paused",member="1"}', values: 900x20}
      - {series: 'rmr_pool_sync_paused{pool="a"}', values: 0x20}
      - {series: 'rmr_pool_sync_paused{pool="paused"}', values: 1x20}
    promql_expr_test:
      - expr: count by (alertname, pool, member, path) (ALERTS{alertstate="firing"})
        eval_time: 9m
        exp_samples: []
      - expr: count by (alertname, pool, member, path) (ALERTS{alertstate="firing"})
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="RMRResyncStalled",pool="a",member="1"}', value: 1}

  - name: a client gets one error
    interval: 1m
    input_series:
      - {series: 'rmr_io_errors_total{pool="a",op="write"}', values: 0 0 0 1x12}
    promql_expr_test:
      - expr: count by (alertname, pool, member, path) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples: []
      - expr: count by (alertname, pool, member, path) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="RMRClientErrors",pool="a"}', value: 1}
      - expr: count by (alertname, pool, member, path) (ALERTS{alertstate="firing"})
        eval_time: 12m
        exp_samples: []

  - name: writes are slow in one pool, and only flushes in another
    interval: 1m
    input_series:
      - {series: 'rmr_io_duration_seconds_bucket{pool="a",op="write",le="1.048576"}', values: 0+90x20}
      - {series: 'rmr_io_duration_seconds_bucket{pool="a",op="write",le="2.097152"}', values: 0+100x20}
      - {series: 'rmr_io_duration_seconds_bucket{pool="a",op="write",le="+Inf"}', values: 0+100x20}
      - {series: 'rmr_io_duration_seconds_bucket{pool="b",op="flush",le="1.048576"}', values: 0+90x20}
      - {series: 'rmr_io_duration_seconds_bucket{pool="b",op="flush",le="2.097152"}', values: 0+100x20}
      - {series: 'rmr_io_duration_seconds_bucket{pool="b",op="flush",le="+Inf"}', values: 0+100x20}
    promql_expr_test:
      - expr: count by (alertname, pool, member, path) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: []
      - expr: count by (alertname, pool, member, path) (ALERTS{alertstate="firing"})
        eval_time: 18m
        exp_samples:
          - {labels: '{alertname="RMRSlowIO",pool="a"}', value: 1}

  - name: paths that are down, flapping, and reconnected once
    interval: 1m
    input_series:
      - {series: 'rmr_path_up{path="down"}', values: 0x12}
      - {series: 'rmr_path_up{path="peer",direction="out"}', values: 0x12}
      - {series: 'rmr_path_reconnects_total{path="flapping"}', values: 0+1x12}
      - {series: 'rmr_path_reconnects_total{path="once"}', values: 0 1x11}
    promql_expr_test:
      - expr: count by (alertname, pool, member, path) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples: []
      - expr: count by (alertname, pool, member, path) (ALERTS{alertstate="firing"})
        eval_time: 11m
        exp_samples:
          - {labels: '{alertname="RMRPathDown",path="down"}', value: 1}
          - {labels: '{alertname="RMRPathFlapping",path="flapping"}', value: 1}

  - name: stores that are missing, troubled, erring and well
    interval: 1m
    input_series:
      - {series: 'rmr_store_attached{pool="missing"}', values: 0x5}
      - {series: 'rmr_store_problem{pool="troubled"}', values: 1x5}
      - {series: 'rmr_store_errors_total{pool="erring"}', values: 0 0 1x3}
      - {series: 'rmr_store_attached{pool="well"}', values: 1x5}
      - {series: 'rmr_store_problem{pool="well"}', values: 0x5}
      - {series: 'rmr_store_errors_total{pool="well"}', values: 7x5}
    promql_expr_test:
      - expr: count by (alertname, pool, member, path) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="RMRStoreProblem",pool="missing"}', value: 1}
          - {labels: '{alertname="RMRStoreProblem",pool="troubled"}', value: 1}
          - {labels: '{alertname="RMRDiskErrors",pool="erring"}', value: 1}

  - name: one member finds a bad block, and another's disk fails until a block is bad everywhere
    interval: 1m
    input_series:
      - {series: 'rmr_member_bad_blocks_total{pool="a",member="1"}', values: 0 0 1x70}
      - {series: 'rmr_member_failing_disk{pool="a",member="1"}', values: 0x72}
      - {series: 'rmr_member_failing_disk{pool="a",member="2"}', values: 0x9 1x62}
      - {series: 'rmr_pool_unreadable_blocks{pool="a"}', values: 0x19 1x52}
    promql_expr_test:
      - expr: count by (alertname, pool, member, path) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - expr: count by (alertname, pool, member, path) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="RMRBadBlocks",pool="a",member="1"}', value: 1}
      - expr: count by (alertname, pool, member, path) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="RMRFailingDisk",pool="a",member="2"}', value: 1}
          - {labels: '{alertname="RMRUnreadableBlocks",pool="a"}', value: 1}

  - name: one member is slow but for a short return, and another for a moment
    interval: 1m
    input_series:
      - {series: 'rmr_member_slow{pool="a",member="1"}', values: 0x4 1 0x15}
      - {series: 'rmr_member_slow{pool="a",member="2"}', values: 0x4 1x4 0 1x9}
    promql_expr_test:
      - expr: count by (alertname, pool, member, path) (ALERTS{alertstate="firing"})
        eval_time: 9m
        exp_samples: []
      - expr: count by (alertname, pool, member, path) (ALERTS{alertstate="firing"})
        eval_time: 14m
        exp_samples:
          - {labels: '{alertname="RMRMemberSlow",pool="a",member="2"}', value: 1}

  - name: the snapshot space fills up under each policy, and a snapshot is dropped
    interval: 1m
    input_series:
      - {series: 'rmr_pool_snapshot_fullness_ratio{pool="drops"}', values: 0.7 0.99 0.5}
      - {series: 'rmr_pool_snapshot_fail_writes{pool="drops"}', values: 0x2}
      - {series: 'rmr_pool_snapshot_last_drop_timestamp_seconds{pool="drops"}', values: 0 0 100x400}
      - {series: 'rmr_pool_snapshot_fullness_ratio{pool="fails"}', values: 0.7 0.8 0.99}
      - {series: 'rmr_pool_snapshot_fail_writes{pool="fails"}', values: 1x2}
      - {series: 'rmr_pool_snapshot_last_drop_timestamp_seconds{pool="fails"}', values: 0x2}
      - {series: 'rmr_pool_rolling_back{pool="fails"}', values: 1x20 0}
    promql_expr_test:
      - expr: count by (alertname, pool, member, path) (ALERTS{alertstate="firing"})
        eval_time: 0m
        exp_samples: []
      - expr: count by (alertname, pool, member, path) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="RMRSnapshotSpaceLow",pool="drops"}', value: 1}
          - {labels: '{alertname="RMRSnapshotSpaceLow",pool="fails"}', value: 1}
      - expr: count by (alertname, pool, member, path) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="RMRSnapshotDropped",pool="drops"}', value: 1}
          - {labels: '{alertname="RMRSnapshotSpaceLow",pool="fails"}', value: 1}
          - {labels: '{alertname="RMRSnapshotSpaceStopsWrites",pool="fails"}', value: 1}
      - expr: count by (alertname, pool, member, path) (ALERTS{alertstate="firing"})
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="RMRSnapshotDropped",pool="drops"}', value: 1}
          - {labels: '{alertname="RMRRollbackRunning",pool="fails"}', value: 1}
      - expr: count by (alertname, pool, member, path) (ALERTS{alertstate="firing"})
        eval_time: 6h5m
        exp_samples: []
