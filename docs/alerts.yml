# Example alert rules for Prometheus. operations.md describes the metrics.
groups:
  - name: memfold
    rules:
      - alert: MemfoldWorkerDown
        expr: up{job="memfold"} == 0
        for: 1m
        labels: {severity: page}
        annotations: {summary: "A worker is down. Appends go on until the backlog is full."}
      - alert: MemfoldRedisDown
        expr: memfold_redis_up == 0
        for: 1m
        labels: {severity: page}
        annotations: {summary: "A worker cannot reach Redis."}
      - alert: MemfoldDatabaseDown
        expr: memfold_database_up == 0
        for: 1m
        labels: {severity: page}
        annotations: {summary: "A worker cannot reach Postgres. Appends go on until the backlog is full."}
      - alert: MemfoldShardsUnowned
        expr: max(memfold_shards_unowned) > 0
        for: 1m
        labels: {severity: page}
        annotations: {summary: "No worker has taken {{ $value }} shards. See `memfold status` and the workers' logs."}
      - alert: MemfoldNoSpareWorker
        expr: max(memfold_workers) < 2
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: "One worker has every shard, and none could take over from it."}
      - alert: MemfoldTakeoversFrequent
        expr: sum(changes(memfold_shards_taken_over_total[1h]) + changes(memfold_shards_lost_total[1h])) > 6
        labels: {severity: ticket}
        annotations: {summary: "Shards keep changing owners with no hand-over. Workers are dying or standing still."}
      - alert: MemfoldArchiveBehind
        expr: memfold_backlog_age_seconds > 60
        for: 2m
        labels: {severity: page}
        annotations: {summary: "Shard {{ $labels.shard }} has events that only Redis holds."}
      - alert: MemfoldEventsLost
        expr: memfold_incidents_last_hour{kind!="conflict"} > 0
        labels: {severity: page}
        annotations: {summary: "Shard {{ $labels.shard }} reports {{ $labels.kind }}. See `memfold status`."}
      - alert: MemfoldDiskLow
        expr: memfold_disk_free_bytes < 2 * (memfold_archive_bytes + memfold_view_bytes) + 268435456
        for: 10m
        labels: {severity: page}
        annotations: {summary: "Shard {{ $labels.shard }} has too little room for an erasure or a rebuild."}
      - alert: MemfoldViewBehind
        expr: memfold_lag_events > 10000
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.group }} is behind on shard {{ $labels.shard }}."}
      - alert: MemfoldDeadLetters
        expr: delta(memfold_dead_letters[1h]) > 0
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.group }} has parked events. See `memfold status`."}
      - alert: MemfoldErasureUnfinished
        expr: memfold_erasure_pending == 1
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: "Erased bytes are still in the files of shard {{ $labels.shard }}."}
      - alert: MemfoldExpiryLate
        expr: memfold_expiry_delay_seconds > 2 * 86400
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: "Expired rows are not being deleted on shard {{ $labels.shard }}."}
      - alert: MemfoldQuotaNear
        expr: memfold_quota_used_ratio > 0.9
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.tenant }} has used 90% of {{ $labels.quota }}."}
      - alert: MemfoldModelPaused
        expr: memfold_model_paused == 1
        for: 30m
        labels: {severity: ticket}
        annotations: {summary: "Summaries of {{ $labels.tenant }} stay extractive. See `memfold doctor`."}
      - alert: MemfoldModelFailing
        expr: increase(memfold_model_failures_today[30m]) > 0.2 * increase(memfold_model_calls_today[30m]) + 2
        labels: {severity: ticket}
        annotations: {summary: "Over a fifth of the model calls of {{ $labels.tenant }} fail."}
      - alert: MemfoldRecallSlow
        expr: histogram_quantile(0.95, sum by (le) (rate(memfold_recall_seconds_bucket[10m]))) > 0.25
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: "One recall in twenty takes over 250 ms."}
