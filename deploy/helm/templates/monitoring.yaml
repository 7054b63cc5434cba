{{- $name := include "drover.name" . }}
{{- if .Values.monitoring.podMonitor }}
{{- $host := include "drover.host" . }}
{{- range $component, $serverName := dict "coordinator" $host "worker" (printf "worker.%s" $host) }}
{{- $this := list $ $component }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}-{{ $component }}
  labels: {{ merge (include "drover.labels" $this | fromYaml) $.Values.monitoring.labels | toJson }}
spec:
  selector:
    matchLabels: {{- include "drover.selector" $this | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      scheme: {{ include "drover.scheme" $ }}
      {{- if ne $.Values.tls.mode "mesh" }}
      tlsConfig:
        serverName: {{ $serverName }}
        ca:
          secret: {name: {{ include "drover.tlsSecret" $this }}, key: ca.crt}
      {{- end }}
{{- end }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  labels: {{ merge (include "drover.labels" (list . "dashboard") | fromYaml) .Values.monitoring.labels (dict "grafana_dashboard" "1") | toJson }}
data:
  drover.json: {{ .Files.Get "dashboards/drover.json" | quote }}
{{- end }}
