# A cluster in three zones of a new VPC. docs/deploy.md goes through it step by step.

provider "aws" {
  region = var.region
}

module "storage" {
  source = "../modules/storage"
  bucket = var.bucket
}

module "network" {
  source = "../modules/network"
  name   = var.name
  zones  = var.zones
}

module "etcd" {
  source        = "../modules/etcd"
  name          = var.name
  network       = module.network
  archive       = var.etcd_archive
  alarm_actions = var.alarm_actions
}

module "agents" {
  source        = "../modules/agents"
  name          = var.name
  network       = module.network
  bucket        = module.storage
  etcd          = module.etcd.connection
  image_tag     = var.image_tag
  max_agents    = var.max_agents
  ack_after     = var.ack_after
  alarm_actions = var.alarm_actions
}
