{{- $name := include "millrace.name" . }}
{{- $labels := include "millrace.labels" (list . "agent") }}
{{- if and .Values.external.domain (not (and .Values.tls.secret .Values.auth.enabled)) }}
{{- fail "external.domain lets clients in from outside: set tls.secret, and leave auth.enabled on" }}
{{- end }}
# For bootstrapping, and for the console.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
spec:
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: kafka, port: 9092, targetPort: kafka}
    - {name: http, port: 8080, targetPort: http}
---
# For the StatefulSet, and for scraping.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-agents
  labels: {{- $labels | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
{{- range until (int (ternary .Values.autoscaling.maxReplicas .Values.replicas .Values.autoscaling.enabled)) }}
---
# An agent's name has one IP address for good, so no client's cache of it goes stale when the pod is replaced.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-{{ . }}
spec:
  publishNotReadyAddresses: true # its agent calls it while it starts, and serves while it drains
  selector: {statefulset.kubernetes.io/pod-name: {{ $name }}-{{ . }}}
  ports:
    - {name: kafka, port: 9092, targetPort: kafka}
{{- if $.Values.external.domain }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-{{ . }}-external
  annotations: {{ merge (dict "external-dns.alpha.kubernetes.io/hostname" (printf "%s-%d.%s" $name . $.Values.external.domain)) $.Values.external.annotations | toJson }}
spec:
  type: LoadBalancer
  loadBalancerSourceRanges: {{ toJson $.Values.external.sourceRanges }}
  publishNotReadyAddresses: true
  selector: {statefulset.kubernetes.io/pod-name: {{ $name }}-{{ . }}}
  ports:
    - {name: external, port: 9094, targetPort: external}
{{- end }}
{{- end }}
