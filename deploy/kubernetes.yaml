# All that shardmill needs in a cluster: kubectl apply -f deploy/kubernetes.yaml
apiVersion: v1
kind: Namespace
metadata:
  name: shardmill
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# The workers' identity. It has no rights in the cluster; grant it the buckets.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: shardmill-worker
  namespace: shardmill
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: shardmill-airflow
  namespace: shardmill
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, delete]
  # Pods say why a worker failed or is waiting, and events why no pod could be made.
  - apiGroups: [""]
    resources: [pods, events]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: shardmill-airflow
  namespace: shardmill
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: shardmill-airflow
# Whoever Airflow's workers and triggerer are. These are the accounts of Airflow's Helm chart, for a
# release called airflow. From outside a GKE cluster use {kind: User, name: SERVICE_ACCOUNT_EMAIL}.
subjects:
  - kind: ServiceAccount
    name: airflow-worker
    namespace: airflow
  - kind: ServiceAccount
    name: airflow-triggerer
    namespace: airflow
