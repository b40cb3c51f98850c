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

{{- define "ipa.workers" -}}
{{ .Values.cluster.enabled | ternary (mul .Values.cluster.nodes .Values.cluster.workersPerNode) .Values.workers }}
{{- end }}

{{/* As a JSON list. A lone worker in the helper's own process has no port. */}}
{{- define "ipa.workerPorts" -}}
{{- $count := include "ipa.workers" . | int }}
{{- $first := int .Values.workerPortsFrom }}
{{- or .Values.cluster.enabled (gt $count 1) | ternary (untilStep $first (add $first $count | int) 1) list | toJson }}
{{- end }}

{{- define "ipa.containerSecurity" -}}
{allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
{{- end }}

{{- define "ipa.rayEnvironment" -}}
- {name: RAY_AUTH_MODE, value: token}
- name: RAY_AUTH_TOKEN
  valueFrom:
    secretKeyRef:
      name: {{ required "Set cluster.tokenSecret to a Secret of yours." .Values.cluster.tokenSecret | quote }}
      key: auth_token
{{- end }}

{{/* For `ray start`, on every node. */}}
{{- define "ipa.rayParameters" -}}
object-store-memory: {{ .Values.cluster.objectStoreBytes | int64 | quote }}
object-spilling-directory: /var/cache/ipa/spill
node-manager-port: "6380"
{{- end }}
