{{- define "millrace.selector" -}}
app.kubernetes.io/name: millrace
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "millrace.metadata" -}}
name: {{ .Release.Name | quote }}
labels:
  {{- include "millrace.selector" . | nindent 2 }}
{{- end }}

{{- define "millrace.tag" -}}
{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "millrace.instances" -}}
{{ .Values.fleet.namespace | default (printf "%s-instances" .Release.Name) }}
{{- end }}

{{/* Every node key, as YAML. The user's win. */}}
{{- define "millrace.settings" -}}
{{- $domain := printf "%s-nodes.%s.svc.%s" .Release.Name .Release.Namespace .Values.clusterDomain }}
{{- $service := printf "%s.%s" .Release.Name .Release.Namespace }}
{{- $host := .Values.listenHost }}
{{- /* Further nodes join these, so adding one restarts none. */}}
{{- $voters := list }}
{{- range until (min 3 .Values.replicas | int) }}
{{- $voters = append $voters (printf "%d@%s-%d.%s:9093" . $.Release.Name . $domain) }}
{{- end }}
{{- $own := dict
  "node.id" "$(POD_INDEX)"
  "controller.quorum.voters" (join "," $voters)
  "controller.listener.names" "CONTROLLER"
  "listeners" (printf "PLAINTEXT://%s:9092,CONTROLLER://%s:9093" $host $host)
  "advertised.listeners" (printf "PLAINTEXT://$(POD_NAME).%s:9092,CONTROLLER://$(POD_NAME).%s:9093" $domain $domain)
  "http.listener" (printf "%s:9644" $host)
  "http.allowed.hosts" (printf "%s,%s,%s.svc,%s.svc.%s" .Release.Name $service $service $service .Values.clusterDomain)
  "cluster.secret.file" "/etc/millrace-cluster/cluster-secret"
  "http.admin.token.file" "/etc/millrace-cluster/admin-token"
  "log.dirs" "/var/lib/millrace/data"
}}
{{- if .Values.fleet.enabled }}
{{- $own = merge $own (dict
  "fleet.driver" "kubernetes"
  "fleet.kubernetes.in.cluster" "true"
  "fleet.kubernetes.namespace" (include "millrace.instances" .)
  "fleet.kubernetes.image" .Values.image.repository
  "fleet.kubernetes.versions" (prepend .Values.fleet.versions (include "millrace.tag" .) | uniq | join ",")
  "fleet.kubernetes.storage.class" .Values.fleet.storageClassName
  "fleet.kubernetes.cluster.domain" .Values.clusterDomain
  "fleet.kubernetes.http.namespaces" .Release.Namespace
) }}
{{- end }}
{{- range $key, $value := .Values.settings }}
{{- if regexMatch "(?i)(password|secret|token|jaas\\.config|(secret|keystore)\\.key)$" $key }}
{{- fail (printf "settings: %s is a secret. Put it in one of mountedSecrets, and set %s.file" $key $key) }}
{{- end }}
{{- /* As JSON, a large number has no exponent. */}}
{{- $_ := set $own $key (kindIs "string" $value | ternary $value (toJson $value)) }}
{{- end }}
{{- toYaml $own }}
{{- end }}
