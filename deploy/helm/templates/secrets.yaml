{{/*
Made once. An upgrade reads them back, and an uninstall leaves them, as it leaves etcd's volumes:
without the secret key, the jobs in there cannot be read.
*/}}
{{- $name := include "drover.name" . }}
{{- $host := include "drover.host" . }}
{{- $secrets := dict }}

{{- if not .Values.existingSecret }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
{{- range list "token" "read-only-token" "worker-token" "secret-key" }}
{{- $_ := set $data . (get $data . | default (randAlphaNum 40 | b64enc)) }}
{{- end }}
{{- $_ := set $secrets $name $data }}
{{- end }}

{{/* For each authority, the holders of its certificates and their names. etcd has its own, so that it admits no worker. */}}
{{- $authorities := dict }}
{{- if eq .Values.tls.mode "generated" }}
{{- $service := list $name (printf "%s.%s" $name .Release.Namespace) $host (printf "%s.cluster.local" $host) }}
{{- $_ := set $authorities "drover" (dict "coordinator" (append $service "localhost") "worker" (list (printf "worker.%s" $host)) "client" list) }}
{{- end }}
{{- if not .Values.etcd.external.endpoints }}
{{- $members := list (printf "*.%s-etcd.%s.svc" $name .Release.Namespace) "localhost" }}
{{- $_ := set $authorities "etcd" (dict "etcd" $members "etcd-client" list) }}
{{- end }}

{{- range $authority, $holders := $authorities }}
{{- $found := dict }}
{{- range $holder, $_ := $holders }}
{{- $secret := printf "%s-%s-tls" $name $holder }}
{{- with (lookup "v1" "Secret" $.Release.Namespace $secret).data }}{{ $_ := set $found $secret . }}{{ end }}
{{- end }}
{{- /* The authority's key is not kept, so a missing certificate renews them all. */}}
{{- if ne (len $found) (len $holders) }}
{{- $ca := genCAWithKey (printf "%s authority" $authority) 3650 (genPrivateKey "ecdsa") }}
{{- range $holder, $names := $holders }}
{{- $addresses := ternary (list "127.0.0.1") list (has "localhost" $names) }}
{{- $issued := genSignedCertWithKey $holder $addresses $names 3650 $ca (genPrivateKey "ecdsa") }}
{{- $data := dict "tls.crt" (b64enc $issued.Cert) "tls.key" (b64enc $issued.Key) "ca.crt" (b64enc $ca.Cert) }}
{{- $_ := set $found (printf "%s-%s-tls" $name $holder) $data }}
{{- end }}
{{- end }}
{{- $_ := merge $secrets $found }}
{{- end }}

{{- range $secret, $data := $secrets }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $secret }}
  labels: {{- include "drover.labels" (list $ "secrets") | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
data: {{- toYaml $data | nindent 2 }}
{{- end }}
