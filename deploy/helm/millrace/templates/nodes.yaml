{{- $settings := include "millrace.settings" . | fromYaml }}
{{- $scheme := "HTTP" }}
{{- range keys $settings }}{{ if hasPrefix "http.ssl." . }}{{ $scheme = "HTTPS" }}{{ end }}{{ end -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "millrace.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ .Release.Name }}-nodes
  # No node is ready before the others run.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "millrace.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "millrace.selector" . | nindent 8 }}
    spec:
      {{- if .Values.fleet.enabled }}
      serviceAccountName: {{ .Release.Name | quote }}
      {{- end }}
      automountServiceAccountToken: {{ .Values.fleet.enabled }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.safeStopSeconds 60 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            {{- range $key, $weight := dict "kubernetes.io/hostname" 100 "topology.kubernetes.io/zone" 50 }}
            - weight: {{ $weight }}
              podAffinityTerm:
                topologyKey: {{ $key }}
                labelSelector:
                  matchLabels:
                    {{- include "millrace.selector" $ | nindent 20 }}
            {{- end }}
      containers:
        - name: millrace
          image: {{ printf "%s:%s" .Values.image.repository (include "millrace.tag" .) | quote }}
          command: [millrace, serve]
          args:
            {{- if .Values.fleet.enabled }}
            - --fleet
            {{- end }}
            {{- range $key, $value := $settings }}
            - {{ printf "--override=%s=%s" $key $value | quote }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            - name: POD_INDEX
              valueFrom: { fieldRef: { fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']" } }
          ports:
            - { name: kafka, containerPort: 9092 }
            - { name: http, containerPort: 9644 }
          livenessProbe:
            httpGet: { path: /health/live, port: 9644, scheme: {{ $scheme }} }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /health/ready, port: 9644, scheme: {{ $scheme }} }
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 2
          lifecycle:
            # The node that restarted before this one may be ready and still catching up.
            preStop:
              exec:
                command:
                  - sh
                  - -c
                  - >-
                    curl --fail --silent --insecure --noproxy '*' --header 'Host: localhost' --max-time 5
                    --retry {{ .Values.safeStopSeconds }} --retry-delay 1 --retry-max-time {{ .Values.safeStopSeconds }}
                    "{{ lower $scheme }}://$POD_NAME:9644/health/safe-to-stop"
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - { name: data, mountPath: /var/lib/millrace }
            - { name: cluster, mountPath: /etc/millrace-cluster, readOnly: true }
            {{- range $index, $name := .Values.mountedSecrets }}
            - { name: secret-{{ $index }}, mountPath: {{ printf "/etc/millrace/%s" $name | quote }}, readOnly: true }
            {{- end }}
      volumes:
        - name: cluster
          secret: { secretName: {{ .Values.existingSecret | default .Release.Name | quote }}, defaultMode: 288 } # 0440
        {{- range $index, $name := .Values.mountedSecrets }}
        - name: secret-{{ $index }}
          secret: { secretName: {{ quote $name }}, defaultMode: 288 }
        {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.storage.size | quote }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "millrace.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "millrace.selector" . | nindent 6 }}
