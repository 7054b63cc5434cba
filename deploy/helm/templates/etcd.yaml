{{- if not .Values.etcd.external.endpoints }}
{{- $name := printf "%s-etcd" (include "drover.name" .) }}
{{- $this := list . "etcd" }}
{{- $domain := printf "%s.%s.svc" $name .Release.Namespace }}
{{- $members := list }}
{{- range until (int .Values.etcd.replicas) }}
{{- $members = append $members (printf "%s-%d=https://%s-%d.%s:2380" $name . $name . $domain) }}
{{- end }}
{{- with (lookup "apps/v1" "StatefulSet" .Release.Namespace $name).spec }}
{{- if ne (int .replicas) (len $members) }}
{{- fail (printf "etcd.replicas must stay %d: the members of a running etcd are fixed" (int .replicas)) }}
{{- end }}
{{- end -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "drover.labels" $this | nindent 4 }}
spec:
  serviceName: {{ $name }}
  replicas: {{ .Values.etcd.replicas }}
  # No member is ready until most are up.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "drover.selector" $this | nindent 6 }}
  template:
    metadata:
      labels: {{- include "drover.labels" $this | nindent 8 }}
      annotations: {{ toJson .Values.etcd.podAnnotations }}
    spec:
      {{- include "drover.pod" $this | nindent 6 }}
      containers:
        - name: etcd
          image: {{ quote .Values.etcd.image }}
          {{- include "drover.confinement" . | nindent 10 }}
          command: [etcd]
          args:
            - --name=$(POD_NAME)
            - --data-dir=/var/lib/etcd/data
            - --listen-client-urls=https://0.0.0.0:2379
            - --listen-peer-urls=https://0.0.0.0:2380
            - --listen-metrics-urls=http://0.0.0.0:2381
            - --advertise-client-urls=https://$(POD_NAME).{{ $domain }}:2379
            - --initial-advertise-peer-urls=https://$(POD_NAME).{{ $domain }}:2380
            - --initial-cluster={{ join "," $members }}
            - --initial-cluster-token={{ $domain }}
            # Drover reads no history.
            - --auto-compaction-mode=periodic
            - --auto-compaction-retention=5m
            - --quota-backend-bytes=4294967296
            - --cert-file=/etc/etcd/tls/tls.crt
            - --key-file=/etc/etcd/tls/tls.key
            - --trusted-ca-file=/etc/etcd/tls/ca.crt
            - --client-cert-auth
            - --peer-cert-file=/etc/etcd/tls/tls.crt
            - --peer-key-file=/etc/etcd/tls/tls.key
            - --peer-trusted-ca-file=/etc/etcd/tls/ca.crt
            - --peer-client-cert-auth
            # It would look up each peer's address in DNS, which lags behind a restarted pod.
            - --experimental-peer-skip-client-san-verification
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          ports:
            - {name: client, containerPort: 2379}
            - {name: peer, containerPort: 2380}
            - {name: metrics, containerPort: 2381}
          readinessProbe:
            httpGet: {path: /health, port: metrics}
            periodSeconds: 3
            timeoutSeconds: 5
          resources: {{ toJson .Values.etcd.resources }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/etcd}
            - {name: tls, mountPath: /etc/etcd/tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: {{ $name }}-tls, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.etcd.storageClassName }}
        storageClassName: {{ . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.etcd.storage }}}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "drover.labels" $this | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "drover.selector" $this | nindent 4 }}
  ports:
    - {name: tls-client, port: 2379}
    - {name: tls-peer, port: 2380}
---
{{ include "drover.disruptionBudget" $this }}
{{- end }}
