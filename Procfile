producer: kubeshard producer
worker: kubeshard worker
dashboard: kubeshard dashboard
