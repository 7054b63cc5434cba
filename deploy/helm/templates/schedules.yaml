# A Secret, since a job may hold passwords.
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "drover.name" . }}-schedules
  labels: {{- include "drover.labels" (list . "coordinator") | nindent 4 }}
data:
  schedules.json: {{ toRawJson .Values.schedules | b64enc }}
