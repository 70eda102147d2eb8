{{- /* They are made once, and outlive the release, as etcd's volumes do. */}}
{{- if and .Values.auth.enabled (not .Values.auth.passwordSecret) }}
{{- $secret := include "millrace.passwordSecret" . }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $secret }}
  annotations: {helm.sh/resource-policy: keep}
data: {{ (lookup "v1" "Secret" .Release.Namespace $secret).data | default (dict "password" (randAlphaNum 40 | b64enc)) | toJson }}
{{- end }}
{{- if not (or .Values.etcd.urls .Values.etcd.tlsSecret) }}
{{- $secret := include "millrace.etcdSecret" . }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace $secret).data }}
{{- if not $data }}
{{- $days := 7300 }}
{{- $authority := genCA $secret $days }}
{{- $names := list "localhost" (printf "*.%s-etcd.%s" (include "millrace.name" .) (include "millrace.domain" .)) }}
{{- $leaf := genSignedCert "etcd" (list "127.0.0.1") $names $days $authority }}
{{- $data = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $leaf.Cert) "tls.key" (b64enc $leaf.Key) }}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $secret }}
  annotations: {helm.sh/resource-policy: keep}
data: {{ toJson $data }}
{{- end }}
