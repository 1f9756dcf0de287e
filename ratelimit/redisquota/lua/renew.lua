if mark and mark.attempt == attempt and mark.lapses > 0 then hold_lease() end
return {}
