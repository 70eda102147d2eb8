{{- $account := include "millrace.serviceAccount" . }}
{{- if .Values.serviceAccount.create }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ quote $account }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
{{- end }}
{{- if .Values.zoneFromNode }}
{{- $role := printf "millrace:%s:%s" .Release.Namespace .Release.Name }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $role }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote $account }}, namespace: {{ quote .Release.Namespace }}}
{{- end }}
