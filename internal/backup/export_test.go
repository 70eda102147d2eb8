package backup

const MaxChainObjects = maxChainObjects
