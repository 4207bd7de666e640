# Prometheus alert rules for Millrace. They expect one job for each cluster, whose name starts with "millrace".
groups:
  - name: millrace
    rules:
      - alert: MillraceNodeDown
        expr: up{job=~"millrace.*"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."
          description: Start the node, or check the token that Prometheus uses.
      - alert: MillraceNoQuorum
        expr: millrace_quorum_reachable == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Node {{ $labels.node }} does not reach the quorum."
          description: Start the voters that are down, or repair the network between them.
      - alert: MillracePartitionsOffline
        expr: count by (job) (kafka_topic_partition_leader == -1) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions have no leader."
          description: Start the nodes that hold them. `millrace risks` names both.
      - alert: MillraceBelowMinInSync
        expr: count by (job) (kafka_topic_partition_in_sync_replica < millrace_partition_min_in_sync_replicas) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions refuse writes with acks=all."
          description: Bring back the missing replicas. `millrace risks` names their nodes.
      - alert: MillraceAtMinInSync
        expr: sum by (job) (millrace_risks{kind="at-min-isr"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: One more failure would stop writes to some partitions.
          description: Stop no node until `millrace risks` no longer lists them.
      - alert: MillraceUnderReplicated
        expr: sum by (job) (kafka_topic_partition_under_replicated_partition) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions have replicas that are out of sync."
          description: Check the disk and the network of the nodes that `millrace risks` names.
      - alert: MillraceReplicaDamaged
        expr: sum by (job) (millrace_risks{kind="damaged"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A damaged replica has not been repaired.
          description: The node's log names the file. Check that node's disk.
      - alert: MillraceDirectoryOutOfService
        expr: millrace_directory_in_service == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.path }} of node {{ $labels.node }} is out of service."
          description: The node's log says why. Repair or replace the disk.
      - alert: MillraceDiskFilling
        expr: >-
          millrace_directory_full_in_seconds < 4 * 3600
          or millrace_directory_free_bytes / millrace_directory_capacity_bytes < 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.path }} of node {{ $labels.node }} is nearly full, or will be within four hours."
          description: Lower the retention of the largest topics, move replicas, or add space.
      - alert: MillraceGroupStalled
        expr: >-
          min_over_time(max without (instance) (kafka_consumergroup_lag)[10m:]) > 0
          and changes(max without (instance) (kafka_consumergroup_current_offset)[10m:]) == 0
          and on (job, consumergroup) kafka_consumergroup_members{consumergroup!~"connector-.{36}"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.consumergroup }} makes no progress in partition {{ $labels.partition }} of {{ $labels.topic }}."
          description: "`millrace group describe` shows the message that it stands at, and why."
      - alert: MillraceLagOutrunsRetention
        expr: sum by (job) (millrace_risks{kind="lag-outruns-retention"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} groups are about to lose unread messages, or have."
          description: Raise the topic's retention to gain time. `millrace risks` names the groups.
      - alert: MillraceConnectorFailed
        expr: max without (instance) (millrace_connector_state{state="failed"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Connector {{ $labels.connector }} has failed."
          description: "`millrace connector describe` says why. Fix that, and resume it."
      - alert: MillraceConnectorRetrying
        expr: max without (instance) (millrace_connector_state{state="retrying"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Connector {{ $labels.connector }} has been retrying for ten minutes."
          description: "`millrace connector describe` says why."
      - alert: MillraceConnectorFallingBehind
        expr: >-
          min_over_time(max without (instance) (millrace_connector_lag)[15m:])
          > max_over_time(max without (instance) (millrace_connector_lag)[15m:] offset 15m)
          and on (job, connector) millrace_connector_state{state="running"} == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The lag of connector {{ $labels.connector }} keeps growing."
          description: Speed up the system at its other end, or give a sink more partitions and nodes.
      - alert: MillraceCertificateExpiring
        expr: millrace_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.subject }} on {{ $labels.port }} of node {{ $labels.node }} expires within two weeks."
          description: Replace its files. The node takes them without a restart.
