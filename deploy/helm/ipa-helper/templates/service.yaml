apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "ipa.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  # A helper that drains must stay within reach of its peers, and has no replica to take over.
  publishNotReadyAddresses: true
  selector: {{- include "ipa.labels" . | nindent 4 }}
  ports:
    # Not named grpc, which a service mesh would take as leave to read the stream.
    - {name: tls, port: {{ .Values.service.port }}, targetPort: grpc}
    {{- if not .Values.cluster.enabled }}
    {{- range include "ipa.workerPorts" . | fromJsonArray }}
    - {name: tls-{{ . }}, port: {{ . }}}
    {{- end }}
    {{- end }}
