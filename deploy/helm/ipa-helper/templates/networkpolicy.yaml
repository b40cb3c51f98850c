apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "ipa.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "ipa.labels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: grpc}]
    {{- if .Values.cluster.enabled }}
    - from: [{podSelector: {matchLabels: {ray.io/cluster: {{ quote .Release.Name }}}}}]
    {{- else }}
    {{- range include "ipa.workerPorts" . | fromJsonArray }}
    - ports: [{port: {{ . }}}]
    {{- end }}
    {{- end }}
    {{- with .Values.metricsReaders }}
    - ports: [{port: metrics}]
      from: {{ toJson . }}
    {{- end }}
