{{- if .Values.fleet.enabled }}
{{- $namespace := include "millrace.instances" . }}
{{- if eq $namespace .Release.Namespace }}
{{- fail "fleet.namespace must not be the release's own: the fleet can read and change all that is in it" }}
{{- end }}
{{- if not .Values.fleet.namespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $namespace }}
  labels:
    # So the right to make pods is no way onto a machine.
    pod-security.kubernetes.io/enforce: restricted
  annotations:
    # Deleting it would delete every instance's messages.
    helm.sh/resource-policy: keep
---
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "millrace.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "millrace.metadata" . | nindent 2 }}
  namespace: {{ quote $namespace }}
rules:
  - { apiGroups: [apps], resources: [statefulsets], verbs: [list, create, patch, deletecollection] }
  - { apiGroups: [""], resources: [services, persistentvolumeclaims], verbs: [list, create, patch, deletecollection] }
  - { apiGroups: [""], resources: [secrets], verbs: [create, patch, deletecollection] }
  - { apiGroups: [""], resources: [pods], verbs: [list, deletecollection] }
  - { apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [create, patch, deletecollection] }
  - { apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [create, patch, deletecollection] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "millrace.metadata" . | nindent 2 }}
  namespace: {{ quote $namespace }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name | quote }} }
subjects:
  - { kind: ServiceAccount, name: {{ .Release.Name | quote }}, namespace: {{ .Release.Namespace | quote }} }
{{- end }}
