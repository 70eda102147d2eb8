{{- $name := include "millrace.name" . }}
{{- $agent := list . "agent" }}
{{- $scheme := ternary "HTTP" "HTTPS" (empty .Values.tls.secret) }}
{{- $scaled := and .Values.autoscaling.enabled (not .Values.recover) }}
{{- if and (eq .Values.ackAfter "etcd") .Values.etcd.urls .Values.etcd.shared }}
{{- fail "quick topics need an etcd that is the cluster's own: if yours is, set etcd.shared=false" }}
{{- end }}
{{- if and $scaled (lt (int .Values.autoscaling.maxReplicas) (int .Values.replicas)) }}
{{- fail "autoscaling.maxReplicas is below replicas, which is the least that run: raise it" }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "millrace.labels" $agent | nindent 4 }}
spec:
  {{- if not $scaled }}
  replicas: {{ ternary 0 .Values.replicas .Values.recover }}
  {{- end }}
  serviceName: {{ $name }}-agents
  podManagementPolicy: Parallel
  minReadySeconds: 10 # so that a new agent has its slots before the next one stops
  selector:
    matchLabels: {{- include "millrace.labels" $agent | nindent 6 }}
  template:
    metadata:
      labels: {{ merge (include "millrace.labels" $agent | fromYaml) .Values.podLabels | toJson }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      terminationGracePeriodSeconds: 45 # a drain takes up to about 20 s
      {{- include "millrace.spread" $agent | nindent 6 }}
      {{- include "millrace.pod" . | nindent 6 }}
          args: [agent]
          ports:
            - {name: kafka, containerPort: 9092}
            - {name: http, containerPort: 8080}
            {{- if .Values.external.domain }}
            - {name: external, containerPort: 9094}
            {{- end }}
          startupProbe: {httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}, periodSeconds: 2, failureThreshold: 150}
          livenessProbe: {httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}, timeoutSeconds: 5, periodSeconds: 5}
---
{{ include "millrace.disruptionBudget" $agent }}
{{- if $scaled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ $name }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: {{ $name }}}
  minReplicas: {{ .Values.replicas }}
  maxReplicas: {{ .Values.autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource: {name: cpu, target: {type: Utilization, averageUtilization: {{ .Values.autoscaling.cpuPercent }}}}
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 900
      policies: [{type: Pods, value: 1, periodSeconds: 300}]
{{- end }}
