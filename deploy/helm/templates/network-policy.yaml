{{- /* Traffic out is left open, since only the jobs know where their databases are. */}}
{{- if .Values.networkPolicy.enabled }}
{{- $callers := prepend .Values.networkPolicy.from (dict "podSelector" dict) }}
{{- $open := dict "coordinator" (list 7470 7471) "worker" (list 7471) }}
{{- if not .Values.etcd.external.endpoints }}{{ $_ := set $open "etcd" (list 2381) }}{{ end }}
{{- range $component, $ports := $open }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "drover.name" $ }}-{{ $component }}
  labels: {{- include "drover.labels" (list $ $component) | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "drover.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from: {{ toJson $callers }}
      ports:
        {{- range $ports }}
        - port: {{ . }}
        {{- end }}
    {{- if eq $component "etcd" }}
    - from:
        {{- range list "coordinator" "etcd" }}
        - podSelector:
            matchLabels: {{- include "drover.selector" (list $ .) | nindent 14 }}
        {{- end }}
      ports: [{port: 2379}, {port: 2380}]
    {{- end }}
{{- end }}
{{- end }}
