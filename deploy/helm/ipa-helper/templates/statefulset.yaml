{{- $head := print .Release.Name "-head-svc:6379" -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "ipa.labels" . | nindent 4 }}
spec:
  replicas: 1 # a second one would keep a ledger of its own
  # With the default policy, a pod that never became ready blocks the upgrade that would mend it.
  podManagementPolicy: Parallel
  serviceName: {{ .Release.Name | quote }}
  selector:
    matchLabels: {{- include "ipa.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "ipa.labels" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      shareProcessNamespace: {{ .Values.cluster.enabled }}
      terminationGracePeriodSeconds: {{ .Values.maintenance | ternary 1 (int .Values.terminationGracePeriodSeconds) }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        # By default every mount would open the private keys to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: helper
          image: {{ required "Set image to your build of deploy/Dockerfile." .Values.image | quote }}
          {{- if .Values.maintenance }}
          command: [sleep, infinity]
          {{- else }}
          startupProbe:
            exec: {command: [python, /opt/ipa/probe.py, /readyz]}
            timeoutSeconds: 10
            periodSeconds: 5
            failureThreshold: 120 # time to compile the kernels
          livenessProbe:
            exec: {command: [python, /opt/ipa/probe.py, /livez]}
            timeoutSeconds: 20
            periodSeconds: 30
            failureThreshold: 6
          {{- end }}
          env:
            {{- if .Values.metricsReaders }}
            - name: IPA_HELPER_METRICS_LISTEN
              value: 0.0.0.0:9464
            {{- end }}
            - {name: IPA_HELPER_WORKERS, value: {{ include "ipa.workers" . | quote }}}
            - {name: IPA_HELPER_WORKER_PORTS_FROM, value: {{ quote .Values.workerPortsFrom }}}
            {{- if .Values.cluster.enabled }}
            - {name: IPA_HELPER_CLUSTER, value: {{ quote $head }}}
            {{- include "ipa.rayEnvironment" . | nindent 12 }}
            {{- end }}
            {{- include "ipa.environment" (dict "prefix" "IPA_HELPER_" "settings" .Values.settings) | nindent 12 }}
          ports:
            - {name: grpc, containerPort: 8443}
            {{- if .Values.metricsReaders }}
            - {name: metrics, containerPort: 9464}
            {{- end }}
          resources: {{ toJson .Values.resources }}
          securityContext: {{ include "ipa.containerSecurity" . }}
          volumeMounts:
            - {name: state, mountPath: /var/lib/ipa}
            - {name: cache, mountPath: /var/cache/ipa}
            - {name: tmp, mountPath: /tmp}
        {{- if .Values.cluster.enabled }}
            - {name: shared-memory, mountPath: /dev/shm}
        # The helper joins the cluster through a node of its own, which runs no worker.
        - name: ray
          image: {{ .Values.image | quote }}
          command:
            - ray
            - start
            - --block
            - --num-cpus=0
            - --address={{ $head }}
            {{- range $name, $value := include "ipa.rayParameters" . | fromYaml }}
            - --{{ $name }}={{ $value }}
            {{- end }}
          env: {{- include "ipa.rayEnvironment" . | nindent 12 }}
          resources: {{ toJson .Values.cluster.coordinatorResources }}
          securityContext: {{ include "ipa.containerSecurity" . }}
          volumeMounts:
            - {name: cache, mountPath: /var/cache/ipa}
            - {name: tmp, mountPath: /tmp}
            - {name: shared-memory, mountPath: /dev/shm}
        {{- end }}
      volumes:
        {{- if .Values.cluster.enabled }}
        - {name: shared-memory, emptyDir: {medium: Memory}}
        {{- end }}
        - {name: cache, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .Values.storage.size }}}
