package backup

const MaxChainObjects = maxChainObjects

var CheckNoLaterSpool = checkNoLaterSpool
