return { bonus = 0 }
