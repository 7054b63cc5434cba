{{- $name := include "drover.name" . }}
{{- $this := list . "worker" }}
{{- $scaling := .Values.worker.autoscaling -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-worker
  labels: {{- include "drover.labels" $this | nindent 4 }}
spec:
  {{- if eq $scaling.by "none" }}
  replicas: {{ .Values.worker.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "drover.selector" $this | nindent 6 }}
  template:
    metadata:
      labels: {{- include "drover.labels" $this | nindent 8 }}
      annotations: {{ toJson .Values.worker.podAnnotations }}
    spec:
      {{- include "drover.pod" $this | nindent 6 }}
      terminationGracePeriodSeconds: {{ .Values.worker.terminationGracePeriodSeconds }}
      containers:
        - name: worker
          {{- include "drover.container" . | nindent 10 }}
          args:
            - worker
            - --coordinator={{ include "drover.scheme" . }}://{{ include "drover.host" . }}:7470
            - --http=0.0.0.0:7471
            - --name=$(POD_NAME)
            - --slots={{ .Values.worker.slots }}
            {{- if .Values.sharedVolume.claimName }}
            - --allow-path={{ .Values.sharedVolume.mountPath }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            {{- include "drover.serverEnv" . | nindent 12 }}
          ports:
            - {name: http, containerPort: 7471}
          {{- include "drover.probes" . | nindent 10 }}
          resources: {{ toJson .Values.worker.resources }}
          volumeMounts: {{- include "drover.mounts" $this | nindent 12 }}
      volumes: {{- include "drover.volumes" $this | nindent 8 }}
---
{{ include "drover.disruptionBudget" $this }}
{{- if ne $scaling.by "none" }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ $name }}-worker
  labels: {{- include "drover.labels" $this | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $name }}-worker}
  minReplicas: {{ .Values.worker.replicas }}
  maxReplicas: {{ max .Values.worker.replicas $scaling.maxReplicas }}
  metrics:
    {{- if eq $scaling.by "cpu" }}
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ $scaling.cpuPercent }}}
    {{- else }}
    - type: External
      external:
        metric: {name: drover_slots_wanted}
        target: {type: AverageValue, averageValue: {{ quote .Values.worker.slots }}}
    {{- end }}
{{- end }}
