{{/* The name leaves room for suffixes, and for the hash in a StatefulSet's labels. */}}
{{- define "millrace.name" -}}
{{ .Release.Name | trunc 40 | trimSuffix "-" }}
{{- end }}

{{- define "millrace.domain" -}}
{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{- define "millrace.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (include "millrace.name" .) }}
{{- end }}

{{- define "millrace.passwordSecret" -}}
{{ .Values.auth.passwordSecret | default (printf "%s-superuser" (include "millrace.name" .)) }}
{{- end }}

{{/* It is empty for an etcd of the user's without certificates. */}}
{{- define "millrace.etcdSecret" -}}
{{ .Values.etcd.tlsSecret | default (ternary (printf "%s-etcd" (include "millrace.name" .)) "" (empty .Values.etcd.urls)) }}
{{- end }}

{{- define "millrace.etcdQuota" -}}
{{ mul .Values.etcd.quotaGiB 1073741824 }}
{{- end }}

{{/* The next three take a list of the root and a component. */}}
{{- define "millrace.labels" -}}
app.kubernetes.io/name: millrace
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "millrace.spread" -}}
topologySpreadConstraints:
{{- range list "topology.kubernetes.io/zone" "kubernetes.io/hostname" }}
  - topologyKey: {{ . }}
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "millrace.labels" $ | nindent 8 }}
{{- end }}
{{- end }}

{{- define "millrace.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "millrace.name" (first .) }}-{{ last . }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "millrace.labels" . | nindent 6 }}
{{- end }}

{{- define "millrace.podSecurity" -}}
automountServiceAccountToken: false
enableServiceLinks: false # their variables would pass for settings
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
{{- range . }}
  - name: {{ quote . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "millrace.containerSecurity" -}}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
{{- end }}
