{{- if .Values.recover }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "millrace.name" . }}-recover
spec:
  backoffLimit: 6 # it refuses while agents still run, or etcd is not up yet
  template:
    metadata:
      labels: {{ merge (include "millrace.labels" (list . "recover") | fromYaml) .Values.podLabels | toJson }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      restartPolicy: Never
      {{- include "millrace.pod" . | nindent 6 }}
          args: [recover]
{{- end }}
