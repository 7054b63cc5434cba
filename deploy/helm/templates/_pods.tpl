{{/* What all of Drover's pods share. Most of these take (list $ COMPONENT). */}}

{{- define "drover.name" -}}
{{- ternary .Release.Name (printf "%s-drover" .Release.Name) (contains "drover" .Release.Name) | trunc 40 | trimSuffix "-" -}}
{{- end }}

{{/* The coordinators' Service, and the name in their certificate. */}}
{{- define "drover.host" -}}
{{ include "drover.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "drover.scheme" -}}
{{ ternary "http" "https" (eq .Values.tls.mode "mesh") }}
{{- end }}

{{- define "drover.secret" -}}
{{ .Values.existingSecret | default (include "drover.name" .) }}
{{- end }}

{{- define "drover.tlsSecret" -}}
{{- $ := first . }}{{ $component := last . }}
{{- if eq $.Values.tls.mode "existing" }}
{{- get $.Values.tls.existingSecrets $component | required (printf "tls.mode is existing, so set tls.existingSecrets.%s" $component) }}
{{- else }}
{{- include "drover.name" $ }}-{{ $component }}-tls
{{- end }}
{{- end }}

{{- define "drover.selector" -}}
app.kubernetes.io/name: drover
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "drover.labels" -}}
{{ include "drover.selector" . }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* Meets the restricted pod security level. */}}
{{- define "drover.pod" -}}
{{- $ := first . }}{{ $own := get $.Values (last .) | default dict -}}
automountServiceAccountToken: false
{{- /* They would be variables whose names start with DROVER_. */}}
enableServiceLinks: false
{{- with $.Values.serviceAccountName }}
serviceAccountName: {{ . }}
{{- end }}
imagePullSecrets: {{ toJson $.Values.image.pullSecrets }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- if $own }}
nodeSelector: {{ toJson $own.nodeSelector }}
tolerations: {{ toJson $own.tolerations }}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "drover.selector" . | nindent 8 }}
{{- end }}
{{- end }}

{{- define "drover.confinement" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "drover.container" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{ include "drover.confinement" . }}
{{- end }}

{{- define "drover.probes" -}}
{{- $scheme := include "drover.scheme" . | upper -}}
readinessProbe:
  httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
  periodSeconds: 3
  timeoutSeconds: 3
livenessProbe:
  httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
  timeoutSeconds: 5
  failureThreshold: 6
{{- end }}

{{/* Takes (list VARIABLE SECRET KEY). */}}
{{- define "drover.fromSecret" -}}
- name: {{ index . 0 }}
  valueFrom:
    secretKeyRef: {name: {{ index . 1 }}, key: {{ index . 2 }}}
{{- end }}

{{- define "drover.tlsEnv" -}}
{{- if eq .Values.tls.mode "mesh" -}}
- {name: DROVER_TLS_BY_MESH, value: "true"}
{{- else -}}
- {name: DROVER_TLS_CERT, value: /etc/drover/tls/tls.crt}
- {name: DROVER_TLS_KEY, value: /etc/drover/tls/tls.key}
- {name: DROVER_TLS_CA, value: /etc/drover/tls/ca.crt}
- {name: DROVER_TLS_SERVER_NAME, value: {{ include "drover.host" . }}}
{{- end }}
{{- end }}

{{- define "drover.serverEnv" -}}
{{ include "drover.tlsEnv" . }}
{{ include "drover.fromSecret" (list "DROVER_WORKER_TOKEN" (include "drover.secret" .) "worker-token") }}
{{- range $name, $value := mergeOverwrite (dict "DROVER_LOG_FORMAT" "json") .Values.env }}
- {name: {{ quote $name }}, value: {{ quote $value }}}
{{- end }}
{{- end }}

{{- define "drover.mounts" -}}
{{- $ := first . -}}
- {name: tmp, mountPath: /tmp}
{{- if ne $.Values.tls.mode "mesh" }}
- {name: tls, mountPath: /etc/drover/tls, readOnly: true}
{{- end }}
{{- if $.Values.sharedVolume.claimName }}
- {name: shared, mountPath: {{ quote $.Values.sharedVolume.mountPath }}}
{{- end }}
{{- end }}

{{- define "drover.volumes" -}}
{{- $ := first . -}}
- {name: tmp, emptyDir: {}}
{{- if ne $.Values.tls.mode "mesh" }}
- name: tls
  secret: {secretName: {{ include "drover.tlsSecret" . }}, defaultMode: 0440}
{{- end }}
{{- if $.Values.sharedVolume.claimName }}
- name: shared
  persistentVolumeClaim: {claimName: {{ $.Values.sharedVolume.claimName }}}
{{- end }}
{{- end }}

{{- define "drover.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "drover.name" (first .) }}-{{ last . }}
  labels: {{- include "drover.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "drover.selector" . | nindent 6 }}
{{- end }}
