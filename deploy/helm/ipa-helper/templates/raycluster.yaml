{{- define "ipa.rayPod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
imagePullSecrets: {{ toJson .root.Values.imagePullSecrets }}
nodeSelector: {{ toJson .root.Values.cluster.nodeSelector }}
tolerations: {{ toJson .root.Values.cluster.tolerations }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
volumes:
  - {name: cache, emptyDir: {}}
  - {name: tmp, emptyDir: {}}
containers:
  - name: ray
    image: {{ .root.Values.image | quote }}
    env:
      {{- include "ipa.rayEnvironment" .root | nindent 6 }}
      - name: IPA_WORKER_ADDRESS
        valueFrom: {fieldRef: {fieldPath: status.hostIP}}
    ports: {{ toJson .ports }}
    # KubeRay's own probes need wget and Ray's dashboard, which the image lacks.
    readinessProbe: {tcpSocket: {port: 6380}}
    livenessProbe: {tcpSocket: {port: 6380}, initialDelaySeconds: 60, failureThreshold: 6}
    resources: {{ toJson .resources }}
    securityContext: {{ include "ipa.containerSecurity" . }}
    volumeMounts:
      - {name: cache, mountPath: /var/cache/ipa}
      - {name: tmp, mountPath: /tmp}
{{- end }}
{{- if .Values.cluster.enabled }}
{{- $cluster := .Values.cluster }}
{{- $ports := list }}
{{- range include "ipa.workerPorts" . | fromJsonArray }}
{{- $ports = append $ports (dict "containerPort" (int .) "hostPort" (int .)) }}
{{- end }}
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "ipa.labels" . | nindent 4 }}
spec:
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams:
      {{- include "ipa.rayParameters" . | nindent 6 }}
      num-cpus: "0"
      include-dashboard: "false"
      disable-usage-stats: "true"
    template:
      spec: {{- include "ipa.rayPod" (dict "root" . "resources" $cluster.coordinatorResources "ports" (list (dict "name" "gcs" "containerPort" 6379))) | nindent 8 }}
  workerGroupSpecs:
    - groupName: workers
      replicas: {{ $cluster.nodes }}
      minReplicas: {{ $cluster.nodes }}
      maxReplicas: {{ $cluster.nodes }}
      rayStartParams:
        {{- include "ipa.rayParameters" . | nindent 8 }}
        num-cpus: {{ quote $cluster.workersPerNode }}
      template:
        spec: {{- include "ipa.rayPod" (dict "root" . "resources" $cluster.resources "ports" $ports) | nindent 10 }}
---
# Ray's own ports are for this cluster and its helper alone.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ print .Release.Name "-ray" | quote }}
  labels: {{- include "ipa.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {ray.io/cluster: {{ quote .Release.Name }}}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {matchLabels: {ray.io/cluster: {{ quote .Release.Name }}}}
        - podSelector:
            matchLabels: {{- include "ipa.labels" . | nindent 14 }}
    - ports:
        {{- range $ports }}
        - {port: {{ .containerPort }}}
        {{- end }}
{{- end }}
