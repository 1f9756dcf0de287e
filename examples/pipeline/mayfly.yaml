# Lets results be posted to pipeline.py. The secret is public: make your own with
#   echo "whsec_$(openssl rand -base64 32)"
webhooks:
  allow:
    - host: "127.0.0.1:8787"
      private: true
  secrets: [whsec_ThisIsAnExampleAndNotARealSecret]
