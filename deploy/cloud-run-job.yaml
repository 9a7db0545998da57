# Fill in IMAGE and PROJECT, then: gcloud run jobs replace deploy/cloud-run-job.yaml --region REGION
# Each execution sets its own arguments, task count and timeout. All its tasks run at once.
apiVersion: run.googleapis.com/v1
kind: Job
metadata:
  name: shardmill-worker
spec:
  template:
    spec:
      template:
        spec:
          serviceAccountName: shardmill-worker@PROJECT.iam.gserviceaccount.com
          maxRetries: 3
          containers:
            - image: IMAGE
              command: [shardmill]
              args: [--help]
              resources:
                limits:
                  cpu: "1"
                  memory: 2Gi
