"""`kubeshard dashboard`: one Flask application, with rq-dashboard's pages and our own."""
