# Gives each node its name. Nodes must find each other to get ready.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-nodes
  labels:
    {{- include "millrace.selector" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "millrace.selector" . | nindent 4 }}
---
# Any node that is ready: where clients begin.
apiVersion: v1
kind: Service
metadata:
  {{- include "millrace.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "millrace.selector" . | nindent 4 }}
  ports:
    - { name: kafka, port: 9092 }
    - { name: http, port: 9644 }
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "millrace.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "millrace.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: 9093 }]
      from:
        - podSelector:
            matchLabels:
              {{- include "millrace.selector" . | nindent 14 }}
    # All but the node-to-node port, so that listeners in `settings` are covered too.
    - ports: [{ port: 1, endPort: 9092 }, { port: 9094, endPort: 65535 }]
      from: {{ toJson .Values.networkPolicy.from }}
{{- end }}
