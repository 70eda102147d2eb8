package state

// storageCommands lists the commands that move and drop stored data.
func storageCommands() commandTable { return commandTable{} }
