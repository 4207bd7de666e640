{{- if not .Values.existingSecret }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace .Release.Name).data | default dict -}}
apiVersion: v1
kind: Secret
metadata:
  {{- include "millrace.metadata" . | nindent 2 }}
  annotations:
    # Like the volumes.
    helm.sh/resource-policy: keep
data:
  {{- range list "cluster-secret" "admin-token" }}
  {{ . }}: {{ get $kept . | default (randAlphaNum 43 | b64enc) | quote }}
  {{- end }}
{{- end }}
