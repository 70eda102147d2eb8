{{- $name := include "millrace.name" . }}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  labels: {{ toJson .Values.monitoring.labels }}
spec:
  selector:
    matchLabels: {{- include "millrace.labels" (list . "agent") | nindent 6 }}
  endpoints:
    - port: http
      relabelings:
        - {targetLabel: job, replacement: {{ $name }}}
      {{- with .Values.monitoring.loginSecret }}
      basicAuth:
        username: {name: {{ quote . }}, key: username}
        password: {name: {{ quote . }}, key: password}
      {{- end }}
      {{- if .Values.tls.secret }}
      scheme: https
      tlsConfig:
        serverName: {{ $name }}.{{ include "millrace.domain" . }}
        {{- with .Values.tls.caKey }}
        ca: {secret: {name: {{ quote $.Values.tls.secret }}, key: {{ quote . }}}}
        {{- end }}
      {{- end }}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  labels: {{ toJson .Values.monitoring.labels }}
spec: {{- .Files.Get "files/alerts.yml" | replace `job="millrace"` (printf "job=%q" $name) | nindent 2 }}
{{- end }}
