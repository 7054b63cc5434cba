{{- $name := include "drover.name" . }}
{{- $this := list . "coordinator" }}
{{- $etcd := .Values.etcd.external }}
{{- $etcdTls := $etcd.tlsSecret }}
{{- $endpoints := $etcd.endpoints }}
{{- if not $endpoints }}
{{- $etcdTls = printf "%s-etcd-client-tls" $name }}
{{- range until (int .Values.etcd.replicas) }}
{{- $endpoints = append $endpoints (printf "https://%s-etcd-%d.%s-etcd.%s.svc:2379" $name . $name $.Release.Namespace) }}
{{- end }}
{{- end }}

{{- /* A value from a Secret becomes a file, which is read for each job: a new password takes no restart. */}}
{{- $datasources := deepCopy .Values.datasources }}
{{- $files := list (dict "secret" (dict "name" (printf "%s-datasources" $name))) }}
{{- range $source, $keys := $datasources }}
{{- range $key, $value := $keys }}
{{- if and (kindIs "map" $value) (hasKey $value "secret") }}
{{- $path := printf "value-%d" (len $files) }}
{{- $files = append $files (dict "secret" (dict "name" $value.secret "items" (list (dict "key" $value.key "path" $path)))) }}
{{- $_ := set $keys $key (dict "file" $path) }}
{{- end }}
{{- end }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-datasources
  labels: {{- include "drover.labels" $this | nindent 4 }}
data:
  datasources.json: {{ toPrettyJson $datasources | b64enc }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-coordinator
  labels: {{- include "drover.labels" $this | nindent 4 }}
spec:
  replicas: {{ .Values.coordinator.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "drover.selector" $this | nindent 6 }}
  template:
    metadata:
      labels: {{- include "drover.labels" $this | nindent 8 }}
      annotations: {{ merge (dict "checksum/datasources" (toJson .Values.datasources | sha256sum) "checksum/schedules" (toJson .Values.schedules | sha256sum)) .Values.coordinator.podAnnotations | toJson }}
    spec:
      {{- include "drover.pod" $this | nindent 6 }}
      containers:
        - name: coordinator
          {{- include "drover.container" . | nindent 10 }}
          args:
            - coordinator
            - --listen=0.0.0.0:7470
            - --http=0.0.0.0:7471
            - --advertise={{ include "drover.scheme" . }}://$(POD_IP):7470
            - --datasources=/etc/drover/datasources/datasources.json
            - --schedules=/etc/drover/schedules/schedules.json
            {{- if .Values.alerts.secret }}
            - --alerts=/etc/drover/alerts/alerts.json
            {{- end }}
            - --etcd={{ join "," $endpoints }}
            - --etcd-prefix={{ $etcd.prefix }}
            {{- if $etcdTls }}
            - --etcd-ca=/etc/drover/etcd/ca.crt
            {{- if or $etcd.clientCertificate (not $etcd.endpoints) }}
            - --etcd-cert=/etc/drover/etcd/tls.crt
            - --etcd-key=/etc/drover/etcd/tls.key
            {{- end }}
            {{- end }}
            {{- if .Values.tls.clientCertificates }}
            {{- if eq .Values.tls.mode "mesh" }}{{ fail "with tls.mode mesh, it is the mesh that checks client certificates" }}{{ end }}
            - --tls-client-ca=/etc/drover/tls/ca.crt
            {{- end }}
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            {{- include "drover.serverEnv" . | nindent 12 }}
            {{- include "drover.fromSecret" (list "DROVER_TOKEN" (include "drover.secret" .) "token") | nindent 12 }}
            {{- include "drover.fromSecret" (list "DROVER_SECRET_KEY" (include "drover.secret" .) "secret-key") | nindent 12 }}
            - name: DROVER_READ_ONLY_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ include "drover.secret" . }}, key: read-only-token, optional: true}
            {{- with $etcd.loginSecret }}
            {{- include "drover.fromSecret" (list "DROVER_ETCD_USER" . "username") | nindent 12 }}
            {{- include "drover.fromSecret" (list "DROVER_ETCD_PASSWORD" . "password") | nindent 12 }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 7470}
            - {name: http, containerPort: 7471}
          {{- include "drover.probes" . | nindent 10 }}
          resources: {{ toJson .Values.coordinator.resources }}
          volumeMounts:
            {{- include "drover.mounts" $this | nindent 12 }}
            - {name: datasources, mountPath: /etc/drover/datasources, readOnly: true}
            - {name: schedules, mountPath: /etc/drover/schedules, readOnly: true}
            {{- if .Values.alerts.secret }}
            - {name: alerts, mountPath: /etc/drover/alerts, readOnly: true}
            {{- end }}
            {{- if $etcdTls }}
            - {name: etcd, mountPath: /etc/drover/etcd, readOnly: true}
            {{- end }}
      volumes:
        {{- include "drover.volumes" $this | nindent 8 }}
        - name: datasources
          projected: {defaultMode: 0440, sources: {{ toJson $files }}}
        - name: schedules
          secret: {secretName: {{ $name }}-schedules, defaultMode: 0440}
        {{- with .Values.alerts.secret }}
        - name: alerts
          secret: {secretName: {{ . }}, defaultMode: 0440}
        {{- end }}
        {{- if $etcdTls }}
        - name: etcd
          secret: {secretName: {{ $etcdTls }}, defaultMode: 0440}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "drover.labels" $this | nindent 4 }}
spec:
  selector: {{- include "drover.selector" $this | nindent 4 }}
  ports:
    - {name: api, port: 7470, targetPort: grpc, appProtocol: {{ ternary "grpc" "tls" (eq .Values.tls.mode "mesh") }}}
    - {name: console, port: 7471, targetPort: http, appProtocol: {{ include "drover.scheme" . }}}
---
{{ include "drover.disruptionBudget" $this }}
