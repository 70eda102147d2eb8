# The bucket of Compose's localstack profile. AWS_ENDPOINT_URL says where the emulator is.

terraform {
  required_providers {
    aws = { source = "hashicorp/aws", version = "~> 6.0" }
  }
}

provider "aws" {
  region                      = "us-east-1"
  access_key                  = "millrace"
  secret_key                  = "millrace-secret"
  s3_use_path_style           = true
  skip_credentials_validation = true
  skip_metadata_api_check     = true
  skip_requesting_account_id  = true
}

module "storage" {
  source      = "../../infra/modules/storage"
  bucket      = "millrace"
  require_tls = false
}
