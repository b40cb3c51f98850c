{{- define "ipa.labels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Settings as environment variables. JSON keeps a large number from turning into 1e+06. */}}
{{- define "ipa.environment" -}}
{{- range $name, $value := .settings }}
{{- $variable := print $.prefix (upper $name) }}
{{- if and (kindIs "map" $value) (ne $name "peer_addresses") }}
{{- include "ipa.environment" (dict "prefix" (print $variable "__") "settings" $value) }}
{{- else }}
- name: {{ $variable | quote }}
  value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
{{- end }}
{{- end }}
{{- end }}
