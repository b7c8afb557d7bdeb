def ranking(problem, device, folders):
    return []
