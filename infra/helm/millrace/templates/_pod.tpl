{{/* What an agent's pod has in common with the one that recovers. It ends within the container, to which each adds its own. */}}
{{- define "millrace.pod" -}}
{{- $etcdSecret := include "millrace.etcdSecret" . -}}
{{ include "millrace.podSecurity" . }}
serviceAccountName: {{ include "millrace.serviceAccount" . | quote }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
volumes:
  {{- if $etcdSecret }}
  - {name: etcd-tls, secret: {secretName: {{ quote $etcdSecret }}}}
  {{- end }}
  {{- if .Values.tls.secret }}
  - {name: tls, secret: {secretName: {{ quote .Values.tls.secret }}}}
  {{- end }}
  {{- if .Values.zoneFromNode }}
  - name: kubernetes
    projected:
      sources:
        - serviceAccountToken: {path: token}
        - configMap: {name: kube-root-ca.crt}
  {{- end }}
  {{- range .Values.extraVolumes }}
  - {{ toJson . }}
  {{- end }}
containers:
  - name: millrace
    image: {{ printf "%s:%s" .Values.image.repository .Values.image.tag | quote }}
    imagePullPolicy: {{ .Values.image.pullPolicy }}
    {{- include "millrace.containerSecurity" . | nindent 4 }}
    resources: {{ toJson .Values.resources }}
    volumeMounts:
      {{- if $etcdSecret }}
      - {name: etcd-tls, mountPath: /etc/millrace/etcd, readOnly: true}
      {{- end }}
      {{- if .Values.tls.secret }}
      - {name: tls, mountPath: /etc/millrace/tls, readOnly: true}
      {{- end }}
      {{- if .Values.zoneFromNode }}
      - {name: kubernetes, mountPath: /etc/millrace/kubernetes, readOnly: true}
      {{- end }}
      {{- range .Values.extraVolumeMounts }}
      - {{ toJson . }}
      {{- end }}
    {{- with .Values.storeSecret }}
    envFrom:
      - secretRef: {name: {{ quote . }}}
    {{- end }}
    env:
      - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
      {{- if .Values.zoneFromNode }}
      - {name: MILLRACE_ZONE_FROM_NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
      {{- end }}
      {{- if .Values.auth.enabled }}
      - {name: MILLRACE_SUPERUSER_PASSWORD, valueFrom: {secretKeyRef: {name: {{ include "millrace.passwordSecret" . | quote }}, key: password}}}
      {{- end }}
      {{- with .Values.etcd.passwordSecret }}
      - {name: MILLRACE_ETCD_PASSWORD, valueFrom: {secretKeyRef: {name: {{ quote . }}, key: password}}}
      {{- end }}
      {{- range $variable, $value := mergeOverwrite (include "millrace.settings" . | fromYaml) .Values.env }}
      - {name: {{ quote $variable }}, value: {{ ternary (int64 $value) $value (kindIs "float64" $value) | quote }}}
      {{- end }}
{{- end }}

{{/* They are variables and not flags, so that a command that `kubectl exec` runs has them too. */}}
{{- define "millrace.settings" -}}
{{- $name := include "millrace.name" . }}
{{- $domain := include "millrace.domain" . }}
MILLRACE_STORE: {{ required "name the bucket: --set store=s3://BUCKET/PREFIX" .Values.store | quote }}
MILLRACE_ACK_AFTER: {{ .Values.ackAfter }}
MILLRACE_LOG_FORMAT: json
MILLRACE_HTTP: 0.0.0.0:8080
MILLRACE_LISTEN: 0.0.0.0:9092{{ if .Values.external.domain }},0.0.0.0:9094{{ end }}
MILLRACE_ADVERTISE: $(POD_NAME).{{ $domain }}:9092{{ with .Values.external.domain }},$(POD_NAME).{{ . }}:9094{{ end }}
MILLRACE_ETCD_PREFIX: {{ quote .Values.etcd.prefix }}
MILLRACE_ETCD_QUOTA: {{ include "millrace.etcdQuota" . | quote }}
{{- if .Values.etcd.urls }}
MILLRACE_ETCD: {{ join "," .Values.etcd.urls | quote }}
MILLRACE_ETCD_SHARED: {{ quote .Values.etcd.shared }}
MILLRACE_ETCD_USER: {{ quote .Values.etcd.user }}
{{- else }}
MILLRACE_ETCD: {{ range until 3 }}{{ if . }},{{ end }}https://{{ $name }}-etcd-{{ . }}.{{ $name }}-etcd.{{ $domain }}:2379{{ end }}
{{- end }}
{{- if include "millrace.etcdSecret" . }}
MILLRACE_ETCD_CA: /etc/millrace/etcd/ca.crt
MILLRACE_ETCD_CERT: /etc/millrace/etcd/tls.crt
MILLRACE_ETCD_KEY: /etc/millrace/etcd/tls.key
{{- end }}
{{- if .Values.zoneFromNode }}
MILLRACE_KUBERNETES_CREDENTIALS: /etc/millrace/kubernetes
{{- end }}
{{- if .Values.tls.secret }}
MILLRACE_TLS_CERT: /etc/millrace/tls/tls.crt
MILLRACE_TLS_KEY: /etc/millrace/tls/tls.key
{{- end }}
{{- if .Values.auth.enabled }}
MILLRACE_SASL: "true"
MILLRACE_SUPERUSER: {{ quote .Values.auth.superuser }}
{{- end }}
MILLRACE_CLIENT_CONFIG_TEXT: |
  bootstrap.servers=$(POD_NAME).{{ $domain }}:9092
  security.protocol={{ if .Values.auth.enabled }}SASL_{{ end }}{{ if .Values.tls.secret }}SSL{{ else }}PLAINTEXT{{ end }}
  {{- if and .Values.tls.secret .Values.tls.caKey }}
  ssl.ca.location=/etc/millrace/tls/{{ .Values.tls.caKey }}
  {{- end }}
  {{- if .Values.auth.enabled }}
  sasl.mechanism=SCRAM-SHA-512
  sasl.username={{ .Values.auth.superuser }}
  sasl.password=$(MILLRACE_SUPERUSER_PASSWORD)
  {{- end }}
{{- end }}
