{{- if not .Values.etcd.urls }}
{{- $name := printf "%s-etcd" (include "millrace.name" .) }}
{{- $domain := printf "%s.%s" $name (include "millrace.domain" .) }}
{{- $etcd := list . "etcd" }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true # no member is ready before they have found each other
  selector: {{- include "millrace.labels" $etcd | nindent 4 }}
  ports:
    - {name: client, port: 2379}
    - {name: peer, port: 2380}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "millrace.labels" $etcd | nindent 4 }}
spec:
  replicas: 3
  serviceName: {{ $name }}
  podManagementPolicy: Parallel
  minReadySeconds: 35 # for which DNS may still give a member's old address
  selector:
    matchLabels: {{- include "millrace.labels" $etcd | nindent 6 }}
  template:
    metadata:
      labels: {{- include "millrace.labels" $etcd | nindent 8 }}
    spec:
      {{- include "millrace.podSecurity" . | nindent 6 }}
      {{- include "millrace.spread" $etcd | nindent 6 }}
      nodeSelector: {{ toJson .Values.etcd.nodeSelector }}
      tolerations: {{ toJson .Values.etcd.tolerations }}
      volumes:
        - {name: tls, secret: {secretName: {{ include "millrace.etcdSecret" . | quote }}}}
      containers:
        - name: etcd
          image: {{ quote .Values.etcd.image }}
          {{- include "millrace.containerSecurity" . | nindent 10 }}
          resources: {{ toJson .Values.etcd.resources }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/etcd}
            - {name: tls, mountPath: /etc/etcd/tls, readOnly: true}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: ETCDCTL_ENDPOINTS, value: "https://127.0.0.1:2379"}
            - {name: ETCDCTL_CACERT, value: /etc/etcd/tls/ca.crt}
            - {name: ETCDCTL_CERT, value: /etc/etcd/tls/tls.crt}
            - {name: ETCDCTL_KEY, value: /etc/etcd/tls/tls.key}
          command: [etcd]
          args:
            - --name=$(POD_NAME)
            - --data-dir=/var/lib/etcd/data
            - --quota-backend-bytes={{ include "millrace.etcdQuota" . }}
            - --snapshot-count=2000
            - --initial-cluster={{ range until 3 }}{{ if . }},{{ end }}{{ $name }}-{{ . }}=https://{{ $name }}-{{ . }}.{{ $domain }}:2380{{ end }}
            - --initial-cluster-state={{ .Values.etcd.initialClusterState }}
            - --initial-cluster-token={{ $domain }}
            - --listen-client-urls=https://0.0.0.0:2379
            - --advertise-client-urls=https://$(POD_NAME).{{ $domain }}:2379
            - --listen-peer-urls=https://0.0.0.0:2380
            - --initial-advertise-peer-urls=https://$(POD_NAME).{{ $domain }}:2380
            - --listen-metrics-urls=http://0.0.0.0:2381
            {{- range list "" "peer-" }}
            - --{{ . }}client-cert-auth
            - --{{ . }}trusted-ca-file=/etc/etcd/tls/ca.crt
            - --{{ . }}cert-file=/etc/etcd/tls/tls.crt
            - --{{ . }}key-file=/etc/etcd/tls/tls.key
            {{- end }}
            - --peer-skip-client-san-verification # a new pod's address is not in DNS yet; the authority is what admits it
          ports:
            - {name: client, containerPort: 2379}
            - {name: peer, containerPort: 2380}
            - {name: metrics, containerPort: 2381}
          startupProbe: {httpGet: {path: /livez, port: metrics}, periodSeconds: 5, failureThreshold: 120}
          livenessProbe: {httpGet: {path: /livez, port: metrics}, timeoutSeconds: 10, failureThreshold: 12}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, timeoutSeconds: 5}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.etcd.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources: {requests: {storage: {{ quote .Values.etcd.storage }}}}
---
{{ include "millrace.disruptionBudget" $etcd }}
{{- end }}
