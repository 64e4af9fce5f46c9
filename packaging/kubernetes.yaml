# A namespace in which every pod's only way out is Egret. docs/reference/deploy.md says how to apply it.
apiVersion: v1
kind: Namespace
metadata:
  name: agents
  labels:
    # A pod on the node's own network would be outside the network policies.
    pod-security.kubernetes.io/enforce: restricted
---
# Every pod: nothing comes in, and only the proxy's port can be reached. That leaves out the
# cluster's name server, through which a look-up could carry data.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: only-through-egret, namespace: agents }
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  egress:
    - to: [{ podSelector: { matchLabels: { app: egret } } }]
      ports: [{ protocol: TCP, port: 3128 }]
---
# Policies add up. This one lets the namespace reach Egret, and Egret reach what its policy allows.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: egret, namespace: agents }
spec:
  podSelector: { matchLabels: { app: egret } }
  policyTypes: [Ingress, Egress]
  ingress:
    - from: [{ podSelector: {} }]
      ports: [{ protocol: TCP, port: 3128 }]
  egress: [{}]
---
apiVersion: v1
kind: ConfigMap
metadata: { name: egret, namespace: agents }
data:
  egret.json5: |
    {
      agents: {
        example: {
          credentials: [{ file: "/run/tokens/example" }],
          tools: { allowed: ["web"], web: { allowedDomains: ["example.com"] } },
        },
      },
      proxy: { listen: "0.0.0.0:3128", admin: "0.0.0.0:9128" },
    }
---
apiVersion: v1
kind: Service
metadata: { name: egret, namespace: agents }
spec:
  selector: { app: egret }
  ports: [{ name: proxy, port: 3128 }]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: egret, namespace: agents }
spec:
  # More than one needs a PostgreSQL store, and `audit: { shared: true }` for one log.
  replicas: 1
  serviceName: egret
  selector: { matchLabels: { app: egret } }
  template:
    metadata: { labels: { app: egret } }
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: egret
          image: registry.example/egret
          ports: [{ name: proxy, containerPort: 3128 }, { name: admin, containerPort: 9128 }]
          livenessProbe: { httpGet: { path: /healthz, port: admin } }
          readinessProbe: { httpGet: { path: /readyz, port: admin }, periodSeconds: 2 }
          resources: { requests: { cpu: 100m, memory: 128Mi } }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          # Whole folders: a subPath is not updated when its ConfigMap changes.
          volumeMounts:
            - { name: config, mountPath: /config, readOnly: true }
            - { name: tokens, mountPath: /run/tokens, readOnly: true }
            - { name: state, mountPath: /var/lib/egret }
      volumes:
        - { name: config, configMap: { name: egret } }
        - { name: tokens, secret: { secretName: egret-tokens } }
  volumeClaimTemplates:
    - metadata: { name: state }
      spec:
        accessModes: [ReadWriteOnce]
        resources: { requests: { storage: 10Gi } }
---
apiVersion: batch/v1
kind: Job
metadata: { name: example, namespace: agents }
spec:
  template:
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: agent
          image: curlimages/curl
          command: [curl, --fail, --head, "https://example.com/"]
          env:
            - name: TOKEN
              valueFrom: { secretKeyRef: { name: egret-tokens, key: example } }
            # The kubelet sets EGRET_SERVICE_HOST to the Service's address, so no look-up is needed.
            - { name: HTTPS_PROXY, value: "http://example:$(TOKEN)@$(EGRET_SERVICE_HOST):3128" }
            - { name: https_proxy, value: "$(HTTPS_PROXY)" }
            - { name: http_proxy, value: "$(HTTPS_PROXY)" }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
