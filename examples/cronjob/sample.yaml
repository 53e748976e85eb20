apiVersion: batch.example.com/v2
kind: CronJob
metadata:
  name: report
spec:
  schedule:
    minute: "*/2"
  concurrencyPolicy: Replace
  startingDeadlineSeconds: 60
  jobTemplate:
    metadata:
      labels:
        app: report
    spec:
      template:
        spec:
          restartPolicy: OnFailure
          containers:
            - name: report
              image: busybox:1.37
              command: [date]
              resources:
                limits: { cpu: 1, memory: 32Mi }
