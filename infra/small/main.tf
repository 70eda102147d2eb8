# Three instances in three zones, each with an agent and an etcd member. docs/deploy.md goes through it step by step.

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
  public = true
}

module "etcd" {
  source        = "../modules/etcd"
  name          = var.name
  network       = module.network
  archive       = var.etcd_archive
  instance_type = var.instance_type
  guest         = module.agents.guest
  alarm_actions = var.alarm_actions
}

module "agents" {
  source        = "../modules/colocated"
  name          = var.name
  network       = module.network
  bucket        = module.storage
  host          = module.etcd.host
  instances     = module.etcd.instances
  program       = var.program
  client_cidrs  = var.client_cidrs
  alarm_actions = var.alarm_actions
}
